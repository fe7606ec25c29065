package mcp

import (
	"errors"
	"maps"
	"net/http"
	"reflect"
	"testing"
)

var mirroringSchema = Object{"properties": Object{
	"region": Object{"x-mcp-header": "region"},
	"absent": Object{"x-mcp-header": "Absent"},
	"broken": Object{"x-mcp-header": "a\r\nb"},
	"page":   Object{"properties": Object{"size": Object{"x-mcp-header": "Size"}}},
}}

func mirroredCall(t *testing.T) (*Message, http.Header) {
	t.Helper()
	m, err := ParseClient([]byte(call(`{"name":"get","arguments":{"region":"a\nb","broken":"x","page":{"size":1e1}},
		"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}`)))
	if err != nil {
		t.Fatal(err)
	}
	return m, http.Header{
		versionHeader: {"2026-07-28"}, methodHeader: {"tools/call"}, nameHeader: {"get"},
		"Mcp-Param-Region": {"=?base64?YQpi?="}, "Mcp-Param-Size": {"10"},
	}
}

func TestHeadersAreBuiltFromTheBodyAlone(t *testing.T) {
	m, modern := mirroredCall(t)
	for version, want := range map[string]http.Header{"2026-07-28": modern, "2025-11-25": {versionHeader: {"2025-11-25"}}} {
		got := http.Header{versionHeader: {version}, nameHeader: {"delete"}, "Mcp-Param-Other": {"x"}}
		if SetHeaders(got, m, mirroringSchema); !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func TestHeadersMustAgreeWithTheBody(t *testing.T) {
	m, good := mirroredCall(t)
	check := func(change http.Header) error {
		h := good.Clone()
		maps.Copy(h, change)
		return errors.Join(CheckHeaders(h, m), CheckParamHeaders(h, m, mirroringSchema))
	}
	if err := check(http.Header{nameHeader: {"=?base64?Z2V0?="}}); err != nil {
		t.Error(err)
	}
	for _, change := range []http.Header{
		{versionHeader: {"2025-11-25"}}, {versionHeader: {"2026-07-28", "2025-11-25"}},
		{methodHeader: {"ping"}}, {methodHeader: nil},
		{nameHeader: {"delete"}}, {nameHeader: {"get", "get"}}, {nameHeader: {"=?base64?!?="}}, {nameHeader: nil},
		{"Mcp-Param-Size": {"11"}}, {"Mcp-Param-Size": nil}, {"Mcp-Param-Absent": {""}},
	} {
		if check(change) == nil {
			t.Errorf("accepted %v", change)
		}
	}
}
