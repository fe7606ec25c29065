package scrub

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf16"
	"unicode/utf8"
)

// A spelling is one way to write the next `covers` bytes of a form.
type spelling struct {
	text   string
	covers int
}

// spellings lists every way to write the start of form. Hex digits are in lower case.
func spellings(form string, plain bool) (all []spelling) {
	chars := []byte{form[0]}
	if other, ok := map[bool]map[byte]byte{true: {' ': '+'}, false: {'+': '-', '/': '_'}}[plain][form[0]]; ok {
		chars = append(chars, other)
	}
	for _, c := range chars {
		all = append(all, spelling{string([]byte{c}), 1}, spelling{fmt.Sprintf("%%%02x", c), 1}, spelling{fmt.Sprintf(`\u%04x`, c), 1})
		if short, ok := map[byte]string{'"': `\"`, '\\': `\\`, '/': `\/`, '\t': `\t`}[c]; ok {
			all = append(all, spelling{short, 1})
		}
	}
	if char, size := utf8.DecodeRuneInString(form); char >= utf8.RuneSelf {
		var text strings.Builder
		for _, unit := range utf16.Encode([]rune{char}) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
		all = append(all, spelling{text.String(), size})
	}
	return all
}

func (s spelling) begins(text []byte) bool {
	if len(text) < len(s.text) {
		return false
	}
	hexFrom := map[byte]int{'%': 1, '\\': 2}
	for i := range len(s.text) {
		if text[i] != s.text[i] && (i == 0 || i < hexFrom[s.text[0]] || s.text[i] < 'a' || s.text[i] > 'f' || text[i] != s.text[i]-32) {
			return false
		}
	}
	return true
}

// forms finds the base64 characters that the secret alone decides by varying its neighbours.
func forms(secret string) []string {
	all := []string{secret}
	for before := range 3 {
		encode := func(pad string) string {
			return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(pad, before) + secret + strings.Repeat(pad, 6-(before+len(secret))%3)))
		}
		var form []byte
		low, high := encode("\x00"), encode("\xff")
		for i := range len(low) {
			if low[i] == high[i] {
				form = append(form, low[i])
			}
		}
		if len(form) > 0 {
			all = append(all, string(form))
		}
	}
	return all
}

// slowMask tries every form at every offset.
func slowMask(secret string, text []byte) []byte {
	masked := bytes.Clone(text)
	for n, form := range forms(secret) {
		ways := make([][]spelling, len(form))
		for i := range ways {
			ways[i] = spellings(form[i:], n == 0)
		}
		for start := range text {
			for todo, i := [][2]int{{0, start}}, 0; i < len(todo); i++ {
				at, offset := todo[i][0], todo[i][1]
				if at == len(form) {
					fill(masked[start:offset])
					continue
				}
				for _, way := range ways[at] {
					if next := [2]int{at + way.covers, offset + len(way.text)}; way.begins(text[offset:]) && !slices.Contains(todo, next) {
						todo = append(todo, next)
					}
				}
			}
		}
	}
	return masked
}

func randomText(r *rand.Rand, alphabet string, n int) string {
	chars := []rune(alphabet)
	var text strings.Builder
	for range n {
		text.WriteRune(chars[r.IntN(len(chars))])
	}
	return text.String()
}

// randomEchoes mixes noise with whole and cut echoes of the secret, in random spellings.
func randomEchoes(r *rand.Rand, secret string) (text []byte) {
	all := forms(secret)
	for range r.IntN(5) {
		text = append(text, randomText(r, []string{`%\u0 4/"`, "the quick brown\n"}[r.IntN(2)], r.IntN(60))...)
		n, escapes := r.IntN(len(all)), []float64{0, 0.05, 0.3, 1}[r.IntN(4)]
		for form := all[n]; form != "" && r.IntN(200) > 0; {
			ways := spellings(form, n == 0)
			way := ways[0]
			if r.Float64() < escapes {
				way = ways[r.IntN(len(ways))]
			}
			if len(way.text) > 2 && r.IntN(2) == 0 {
				way.text = strings.ReplaceAll(strings.ToUpper(way.text), "U", "u")
			}
			text, form = append(text, way.text...), form[way.covers:]
		}
	}
	return text
}

func wsFrame(first byte, payload string) string {
	header := []byte{first, byte(len(payload))}
	if len(payload) > 0xffff {
		header = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(len(payload)))
	} else if len(payload) > 125 {
		header = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(len(payload)))
	}
	return string(header) + payload
}

func grpcMessage(payload string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(payload)))) + payload
}

// framed makes text one message. The same seed and length give the same frames.
func framed(framing Framing, seed uint64, text []byte) []byte {
	if framing == Bytes {
		return bytes.Clone(text)
	}
	if framing == GRPC {
		return []byte(grpcMessage(string(text)))
	}
	r := rand.New(rand.NewPCG(seed, 1))
	var wire []byte
	for first := byte(0x01); len(text) > 0; first = 0 {
		n := min(r.IntN(1<<r.IntN(9)), len(text))
		wire, text = append(wire, wsFrame(first, string(text[:n]))...), text[n:]
		if r.IntN(3) == 0 {
			wire = append(wire, wsFrame(0x89, "\x01")...)
		}
	}
	return append(wire, wsFrame(0x80, "")...)
}

// checkAgainstReference compares Mask, and a Writer fed random pieces, with slowMask.
func checkAgainstReference(t *testing.T, secret string, text []byte, seed uint64) {
	t.Helper()
	s, want := New([]byte(secret)), slowMask(secret, text)
	if got := s.Mask(string(text)); got != string(want) {
		t.Fatalf("secret %q in %q:\n got %q\nwant %q", secret, text, got, want)
	}
	r := rand.New(rand.NewPCG(seed, 2))
	for _, framing := range []Framing{Bytes, GRPC, WebSocket} {
		var got bytes.Buffer
		w, wire := s.NewWriter(&got, framing), framed(framing, seed, text)
		for len(wire) > 0 && r.IntN(30) > 0 {
			n := min(r.IntN(1<<r.IntN(9)), len(wire))
			if len(wire) > coarseInput && r.IntN(2) == 0 {
				n = coarseInput + r.IntN(len(wire)-coarseInput)
			}
			if _, err := w.Write(wire[:n]); err != nil {
				t.Fatal(err)
			}
			wire = wire[n:]
		}
		if err := w.Finish(wire); err != nil {
			t.Fatal(err)
		}
		wantWire := framed(framing, seed, want)
		if got.Len() != len(wantWire) {
			t.Fatalf("framing %d: %d bytes came out, want %d", framing, got.Len(), len(wantWire))
		}
		// Where a secret holds a delimiter, its start may go out before the rest is seen.
		exact, sent := trailingRun([]byte(secret)) == len(secret), framed(framing, seed, text)
		for i, c := range got.Bytes() {
			if c != wantWire[i] && (exact || c != sent[i]) {
				t.Fatalf("framing %d, secret %q in %q:\n got %q\nwant %q", framing, secret, text, got.Bytes(), wantWire)
			}
		}
	}
}

func TestMaskingAgreesWithTheSlowReference(t *testing.T) {
	alphabets := []string{"abcdefXYZ0123456789-_", "ab", `%\u025c`, "a?>~+/=", "a \"\\\t/+", "aé€😀"}
	for seed := range uint64(900) {
		r := rand.New(rand.NewPCG(seed, 0))
		secret := randomText(r, alphabets[r.IntN(len(alphabets))], 1+r.IntN(45))
		synctest.Test(t, func(t *testing.T) { checkAgainstReference(t, secret, randomEchoes(r, secret), seed) })
	}
}

func TestMaskingInBulkAgreesWithTheSlowReference(t *testing.T) {
	alphabets := []string{"abcdefXYZ0123456789-_", "task-", "a?>~+/=%", "aé€😀"}
	for seed := range uint64(60) {
		r := rand.New(rand.NewPCG(seed, 0))
		secret := randomText(r, alphabets[r.IntN(len(alphabets))], fineBlock+r.IntN(coarseBlock))
		var text []byte
		for len(text) < 3*coarseInput {
			text = append(append(text, randomText(r, prose, r.IntN(600))...), randomEchoes(r, secret)...)
		}
		synctest.Test(t, func(t *testing.T) { checkAgainstReference(t, secret, text, seed) })
	}
}

func FuzzMaskingAgreesWithTheSlowReference(f *testing.F) {
	f.Add(key, []byte("Bearer "+key+"\n"), uint64(1))
	f.Add(`a%41\/ é`, []byte(`a%2541\\\/+\u00e9`), uint64(2))
	f.Fuzz(func(t *testing.T, secret string, text []byte, seed uint64) {
		if secret == "" || len(secret) > 64 || len(text) > 1024 || strings.ContainsFunc(secret, func(r rune) bool { return r < ' ' && r != '\t' }) {
			t.Skip("not a header's value, or too slow for the reference")
		}
		text = append(bytes.Clone(text), randomEchoes(rand.New(rand.NewPCG(seed, 0)), secret)...)
		if seed%8 == 0 {
			text = append(text, strings.Repeat(" ", coarseInput)...)
		}
		synctest.Test(t, func(t *testing.T) { checkAgainstReference(t, secret, text, seed) })
	})
}
