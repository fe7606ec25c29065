package mcp

import (
	"strings"
	"testing"
)

func BenchmarkParseAndAppend(b *testing.B) {
	for name, params := range map[string]string{
		"call":    `{"name":"list_issues","arguments":{"owner":"acme","repo":"billing","labels":["bug"],"page":2}}`,
		"text":    `{"a":"` + strings.Repeat(`seven w\n`, 8<<20/9) + `"}`,
		"numbers": `{"a":[` + strings.Repeat(`0,`, maxValues-10) + `0]}`,
		"objects": `{"a":[` + strings.Repeat(`{"":0},`, maxValues/2-10) + `0]}`,
	} {
		b.Run(name, func(b *testing.B) {
			data := []byte(call(params))
			b.SetBytes(int64(len(data)))
			b.ReportAllocs()
			var sent []byte
			for b.Loop() {
				m, err := ParseClient(data)
				if err != nil {
					b.Fatal(err)
				}
				sent = m.Append(sent[:0])
			}
		})
	}
}
