//go:build linux

package main

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"testing"
)

func TestOnlyTheExactPageCountsAsAReply(t *testing.T) {
	body := smallPage.body
	for name, c := range map[string]struct {
		status int
		body   []byte
		want   bool
	}{
		"exact":   {http.StatusOK, body, true},
		"refused": {http.StatusUnauthorized, body, false},
		"short":   {http.StatusOK, body[:len(body)-1], false},
		"long":    {http.StatusOK, slices.Concat(body, []byte("x")), false},
		"changed": {http.StatusOK, bytes.ToUpper(body), false},
	} {
		err := smallPage.check(&http.Response{StatusCode: c.status, Body: io.NopCloser(bytes.NewReader(c.body))})
		if (err == nil) != c.want {
			t.Errorf("%s: accepted should be %v, got error %v", name, c.want, err)
		}
	}
}

func TestTargetIsMetUpToItsBound(t *testing.T) {
	for _, c := range []struct {
		target       target
		ours, theirs float64
		want         string
	}{
		{target{minSpeed: 2}, 30, 60, "met"},
		{target{minSpeed: 2}, 31, 60, "not met"},
		{target{maxCost: 2}, 40, 20, "met"},
		{target{maxCost: 2}, 41, 20, "not met"},
	} {
		if ratio, got := c.target.judge(c.ours, c.theirs); got != c.want {
			t.Errorf("%s, wanted %s: got %q, want %q", ratio, c.target, got, c.want)
		}
	}
}
