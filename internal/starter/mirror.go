package starter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/rules"
)

const (
	toolTimeout  = 30 * time.Second
	maxToolReply = 4 << 20
)

// mirrorFinders ask each tool for the URLs that it downloads from. Only the
// tool knows its defaults and the order of its files and variables.
var mirrorFinders = map[string]func(context.Context) ([]string, error){"npm": npmMirrors, "go": goMirrors, "apt": aptMirrors}

// offline stops the tools from looking for updates or toolchains.
var offline = []string{"npm_config_update_notifier=false", "COREPACK_ENABLE_NETWORK=0", "GOTOOLCHAIN=local"}

// ask returns what a tool prints. Its complaints are dropped, because they can quote a token.
func ask(ctx context.Context, tool string, args ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, toolTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, tool, args...)
	cmd.Env = append(os.Environ(), offline...)
	var reply boundedReply
	cmd.Stdout, cmd.WaitDelay = &reply, time.Second
	if err := cmd.Run(); err != nil {
		return nil, fmt.Errorf("%s %s: %w", tool, args[0], err)
	}
	return reply, nil
}

type boundedReply []byte

func (b *boundedReply) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxToolReply {
		return 0, io.ErrShortBuffer
	}
	*b = append(*b, p...)
	return len(p), nil
}

func askJSON[T any](ctx context.Context, tool string, args ...string) (settings T, err error) {
	reply, err := ask(ctx, tool, args...)
	if err == nil && json.Unmarshal(reply, &settings) != nil {
		err = fmt.Errorf("%s %s did not print JSON", tool, args[0])
	}
	return settings, err
}

func npmMirrors(ctx context.Context) (urls []string, err error) {
	settings, err := askJSON[map[string]json.RawMessage](ctx, "npm", "config", "list", "--json")
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		var registry string
		if (key == "registry" || strings.HasSuffix(key, ":registry")) && json.Unmarshal(settings[key], &registry) == nil {
			urls = append(urls, registry)
		}
	}
	if err == nil && settings["registry"] == nil {
		err = errors.New("npm does not print a registry URL that holds a password")
	}
	return urls, err
}

func goMirrors(ctx context.Context) (urls []string, err error) {
	settings, err := askJSON[struct{ GOPROXY, GOSUMDB string }](ctx, "go", "env", "-json", "GOPROXY", "GOSUMDB")
	for proxy := range strings.FieldsFuncSeq(settings.GOPROXY, func(r rune) bool { return r == ',' || r == '|' }) {
		if proxy = strings.TrimSpace(proxy); proxy == "direct" || proxy == "off" {
			break // go tries nothing after these
		}
		urls = append(urls, withScheme(proxy))
	}
	// GOSUMDB is NAME[+KEY] [URL].
	switch fields := strings.Fields(settings.GOSUMDB); {
	case len(fields) > 1:
		urls = append(urls, withScheme(fields[1]))
	case len(fields) == 1 && fields[0] != "off":
		name, _, _ := strings.Cut(fields[0], "+")
		urls = append(urls, withScheme(name))
	}
	return urls, err
}

// aptMirrors covers one-line and deb822 sources alike, and works before any `apt-get update`.
func aptMirrors(ctx context.Context) (urls []string, err error) {
	reply, err := ask(ctx, "apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
	for _, source := range slices.Compact(strings.Fields(string(reply))) {
		path, isList := strings.CutPrefix(source, "mirror+file:")
		if !isList {
			urls = append(urls, source)
			continue
		}
		listed, err := readMirrorList(strings.TrimSuffix(path, "/"))
		if err != nil {
			return nil, err
		}
		urls = append(urls, listed...)
	}
	return urls, err
}

func readMirrorList(path string) (urls []string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	list, err := io.ReadAll(io.LimitReader(file, maxToolReply))
	for line := range strings.Lines(string(list)) {
		if fields := strings.Fields(line); len(fields) > 0 && !strings.HasPrefix(fields[0], "#") {
			urls = append(urls, fields[0])
		}
	}
	return urls, err
}

func withScheme(address string) string {
	if strings.Contains(address, "://") {
		return address
	}
	return "https://" + address
}

// mirrorTarget keeps a URL's host and port alone: every other part can hold a token.
func mirrorTarget(address string) (rules.Target, bool) {
	u, err := url.Parse(address)
	// An @ after the host may end a token with an unescaped slash, whose first half was taken for the host.
	if err != nil || u.Scheme != "https" && u.Scheme != "http" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return rules.Target{}, false
	}
	target, err := rules.ParseTarget(u.Host, u.Scheme == "https")
	return target, err == nil
}
