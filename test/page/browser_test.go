//go:build linux

// Package page tests the approval page, in namespaces that have no uplink.
// Set POSTERN_SCREENSHOTS to a folder to get a picture of each state.
package page

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/test/rig"
)

const desktopWidth, desktopHeight = 1100, 760

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) *browser {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(testenv.Program(t, "chromium")), chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-sandbox", os.Geteuid() == 0))
	ctx, stop := context.WithTimeout(context.Background(), 3*rig.Patience)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(stop)
	ctx, stop = chromedp.NewContext(ctx)
	t.Cleanup(stop)
	b := &browser{t, ctx}
	b.do(chromedp.EmulateViewport(desktopWidth, desktopHeight))
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	rig.Check(b.t, chromedp.Do(b.ctx, steps...))
}

func (b *browser) eval(expression string) string {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	rig.Check(b.t, err)
	return value
}

// sees waits until an element that is displayed has the text.
func (b *browser) sees(selector, text string) {
	b.t.Helper()
	found := fmt.Sprintf("[...document.querySelectorAll(%q)].some(e => e.checkVisibility() && e.innerText.includes(%q))", selector, text)
	rig.Eventually(b.t, fmt.Sprintf("%s shows %q", selector, text), func() bool { return b.eval(found) == "true" })
}

func (b *browser) click(selector string) {
	b.t.Helper()
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// press reaches a control with the Tab key alone, and presses Enter.
func (b *browser) press(selector string) {
	b.t.Helper()
	b.sees(selector+":not([aria-disabled=true])", "")
	for range 30 {
		if b.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			b.do(chromedp.KeyEvent("\r"))
			return
		}
		b.do(chromedp.KeyEvent("\t"))
	}
	b.t.Fatalf("the Tab key does not reach %s", selector)
}

func (b *browser) signIn(link string) {
	b.t.Helper()
	b.do(chromedp.Navigate(link))
	b.sees("#use-link", "Sign in")
	rig.Equal(b.t, "the address's fragment", b.eval("location.hash"), "")
	b.look("signin")
	b.press("#use-link")
	b.sees("#tab-pending", "Waiting")
}

// look checks that a state fits a phone's width, and takes its pictures if they are wanted.
func (b *browser) look(state string) {
	b.t.Helper()
	b.picture(state, "light")
	b.do(chromedp.EmulateViewport(375, 760))
	rig.Equal(b.t, state+": what overflows a phone",
		b.eval(`[...document.querySelectorAll("html, .body, .side, #recent")].filter(e => e.scrollWidth > e.clientWidth).length`), "0")
	b.picture(state+"-phone", "dark")
	b.do(chromedp.EmulateViewport(desktopWidth, desktopHeight))
}

func (b *browser) picture(name, scheme string) {
	b.t.Helper()
	folder := os.Getenv("POSTERN_SCREENSHOTS")
	if folder == "" {
		return
	}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	rig.Check(b.t, err)
	png, err := chromedp.Run(b.ctx, chromedp.CaptureScreenshot())
	rig.Check(b.t, err)
	rig.Check(b.t, os.WriteFile(filepath.Join(folder, name+".png"), png, 0o600))
}
