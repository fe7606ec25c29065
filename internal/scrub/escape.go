package scrub

// escape decodes one percent or JSON escape, a byte at a time.
type escape struct {
	value  rune
	kind   escapeKind
	digits uint8 // hex digits still to come
}

type escapeKind uint8

const (
	noEscape escapeKind = iota
	percentEscape
	backslash // nothing after it yet
	jsonEscape
)

// longestEscape is the length of \uXXXX.
const longestEscape = 6

// openEscape returns the escape that c begins, or the zero escape.
func openEscape(c byte) escape {
	switch c {
	case '%':
		return escape{kind: percentEscape, digits: 2}
	case '\\':
		return escape{kind: backslash}
	default:
		return escape{}
	}
}

// add takes the next byte, and reports whether this can still be an escape.
func (e *escape) add(c byte) bool {
	if e.kind == backslash {
		e.kind = jsonEscape
		switch c {
		case 'u':
			e.digits = 4
		case 't': // the only control character that a header's value may hold
			e.value = '\t'
		case '"', '\\', '/':
			e.value = rune(c)
		default:
			return false
		}
		return true
	}
	switch letter := lower(c); {
	case '0' <= c && c <= '9':
		e.value = e.value<<4 | rune(c-'0')
	case 'a' <= letter && letter <= 'f':
		e.value = e.value<<4 | rune(letter-'a'+10)
	default:
		return false
	}
	e.digits--
	return true
}

// complete reports, after a successful add, whether value is final.
func (e *escape) complete() bool { return e.digits == 0 }

// caseBit is what tells an ASCII letter's two cases apart.
const caseBit = 'a' - 'A'

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c | caseBit
	}
	return c
}
