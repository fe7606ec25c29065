package strictyaml

import (
	"reflect"
	"strings"
	"sync"
)

// shape is what a struct type's tags say.
type shape struct {
	keys    []string
	members map[string]member
	line    []int
}

type member struct {
	field
	index []int
}

var shapes sync.Map // reflect.Type -> *shape

func shapeOf(t reflect.Type) *shape {
	if cached, ok := shapes.Load(t); ok {
		if s, ok := cached.(*shape); ok {
			return s
		}
	}
	s := &shape{members: map[string]member{}}
	for _, f := range reflect.VisibleFields(t) {
		if f.Type == reflect.TypeFor[Line]() {
			s.line = f.Index
		}
		if key, option, _ := strings.Cut(f.Tag.Get("yaml"), ","); key != "" {
			s.keys = append(s.keys, key)
			s.members[key] = member{field{key, option}, f.Index}
		}
	}
	shapes.Store(t, s)
	return s
}
