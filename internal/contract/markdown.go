package contract

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/postern-proxy/postern/internal/visible"
)

// String is the contract in Markdown.
func (c Contract) String() string {
	var text strings.Builder
	text.WriteString("| Route | Call | Sandboxes | Identity | Input limit | Output limit | Side effect | Approval |\n")
	text.WriteString("|---|---|---|---|---|---|---|---|\n")
	for _, r := range c.Rows {
		fmt.Fprintf(&text, "| %s | %s | %s | %s | %s | %s | %s | %s |\n", code(r.Route), r.call(), cmp.Or(codes(r.Sandboxes), "none"),
			r.identity(), humanize.IBytes(uint64(r.InputLimit)), humanize.IBytes(uint64(r.OutputLimit)), r.SideEffect, r.approval())
	}
	if len(c.Unpinned) > 0 {
		fmt.Fprintf(&text, "\nNo tool can be called on %s: none is both pinned and listed in mcp.tools.\n", codes(c.Unpinned))
	}
	if len(c.Flags) == 0 {
		return text.String() + "\nNo broad authority was found.\n"
	}
	text.WriteString("\n## Broad authority\n\n")
	for _, f := range c.Flags {
		subject := code(f.Route)
		if f.Tool != "" {
			subject = code(f.Tool) + " on " + subject
		}
		fmt.Fprintf(&text, "- **%s**: %s. %s\n", f.Code, subject, f.Advice)
	}
	return text.String()
}

func (r Row) call() string {
	text := r.what() + " at " + r.where()
	for i, paths := range r.Paths {
		if i > 0 {
			text += ", within"
		}
		text += " " + cmp.Or(codes(paths), "(no path)")
	}
	if r.RedirectTo != nil {
		text += "; redirects to " + codes(r.RedirectTo)
	}
	if r.Addresses != nil {
		text += "; may reach " + codes(r.Addresses)
	}
	return text
}

func (r Row) what() string {
	switch {
	case r.Tool != "":
		return "tool " + code(r.Tool)
	case r.Tunnel:
		return "unread tunnel"
	case r.OtherMethods && r.Methods == nil:
		return "any other method"
	case r.OtherMethods:
		return codes(r.Methods) + " or any other method"
	}
	return codes(r.Methods)
}

func (r Row) where() string {
	switch r.Host {
	case "":
		return "the local server"
	case anyHost:
		return "any public host"
	}
	return code(r.Host)
}

func (r Row) identity() string {
	switch {
	case r.Identity != "":
		return code(r.Identity)
	case r.Variables != nil:
		return "the server's own, with " + codes(r.Variables)
	case r.Host == "":
		return "the server's own"
	}
	return "none added"
}

func (r Row) approval() string {
	switch {
	case !r.Approval:
		return "none"
	case r.Approvers == nil:
		return "by the owner"
	case r.Owner:
		return "by the owner or " + codes(r.Approvers)
	}
	return "by " + codes(r.Approvers)
}

// Renderers disagree on escapes inside a table's code span, so the two characters that could end one never appear.
var spanEnds = strings.NewReplacer("`", `\u0060`, "|", `\u007c`)

// code makes outside text a code span, in which no markup or link is live.
func code(text string) string { return "`" + spanEnds.Replace(visible.Text(text)) + "`" }

func codes(texts []string) string {
	spans := make([]string, len(texts))
	for i, text := range texts {
		spans[i] = code(text)
	}
	return strings.Join(spans, ", ")
}
