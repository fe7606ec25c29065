package mcp

import (
	"runtime"
	"strings"
	"testing"
)

func liveHeap() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWeightCoversWhatAParsedValueKeeps(t *testing.T) {
	for _, item := range []string{`0`, `"a"`, `[]`, `[[1]]`, `{}`, `{"":0}`, `{"a":1,"b":2,"c":3,"d":4,"e":5,"f":6,"g":7,"h":8,"i":9}`} {
		data := []byte("[" + strings.Repeat(item+",", 20_000) + "0]")
		before := liveHeap()
		value, err := ParseValue(data)
		if kept := liveHeap() - before; err != nil || kept > Weight(data) {
			t.Errorf("%s: %d bytes are kept, the weight is %d, and the error is %v", item, kept, Weight(data), err)
		}
		runtime.KeepAlive(value)
	}
}

func TestJSONInsideTextWeighsAsText(t *testing.T) {
	if data := []byte(`"{\"a\":[1,2]}\\"`); Weight(data) != TextWeight(len(data)) {
		t.Errorf("the weight is %d", Weight(data))
	}
}
