package scrub

import (
	"encoding/binary"
	"math/bits"
)

// filter rules out blocks of input in which no occurrence can start.
//
// A block is shorter than any occurrence by gramLen-1 bytes or more, so an
// occurrence that starts in it covers the gram that begins at its last byte.
// That gram is then either among the first grams of a form, or touched by an escape.
type filter struct {
	block int
	grams [64]uint64 // a Bloom filter of each form's first grams
	opens [4]uint64  // the bytes with which an occurrence can start
}

const (
	gramLen = 3
	// maxBlock trades the cost of build, paid on every call, against speed in bulk.
	maxBlock = 24
	// lookBack is how far before a gram an escape that touches it can begin.
	lookBack = longestEscape - 1
)

// gramByte maps characters that may stand for each other to one value.
var gramByte = func() (table [256]uint8) {
	for c := range table {
		table[c] = uint8(c)
	}
	table[' '], table['-'], table['_'] = '+', '+', '/'
	return table
}()

func (f *filter) build(s *Secret) {
	f.block = min(s.plainLen-gramLen+1, maxBlock)
	for _, start := range s.starts {
		for _, c := range [...]byte{s.text[start], s.alternative(start), '%', '\\'} {
			f.opens[c/64] |= 1 << (c % 64)
		}
		if f.block < 1 {
			continue
		}
		form := s.text[start : start+f.block+gramLen-1]
		gram := uint32(gramByte[form[0]])<<16 | uint32(gramByte[form[1]])<<24
		for _, c := range form[2:] {
			gram = gram>>8&^0xff | uint32(gramByte[c])<<24
			word, set := bloom(gram >> 8)
			f.grams[word] |= set
		}
	}
}

func bloom(gram uint32) (word, set uint64) {
	h := uint64(gram) * 0x9e3779b97f4a7c15
	return h >> 58, 1<<(h>>52&63) | 1<<(h>>46&63)
}

func (f *filter) canOpen(c byte) bool { return f.opens[c/64]>>(c%64)&1 != 0 }

// skip returns the start of the first block of p, from the given offset on, in
// which an occurrence may start. The last few bytes of p are never ruled out.
func (s *Secret) skip(p []byte, from int) int {
	f := &s.filter
	at := from + f.block - 1 - lookBack
	if f.block < 1 || at < 0 {
		return from
	}
	for ; at+8 <= len(p); at += f.block {
		w := binary.LittleEndian.Uint64(p[at : at+8])
		word, set := bloom(uint32(gramByte[byte(w>>40)]) | uint32(gramByte[byte(w>>48)])<<8 | uint32(gramByte[w>>56])<<16)
		if f.grams[word]&set == set {
			break
		}
		if marks := markBytes(w, '%') | markBytes(w, '\\'); marks != 0 && s.escapeTouchesGram(p[at:], marks) {
			break
		}
	}
	return at + lookBack + 1 - f.block
}

// markBytes sets the top bit of each byte of w that equals c, and no other bit.
func markBytes(w uint64, c byte) uint64 {
	const ones, low = 0x0101010101010101, 0x7f7f7f7f7f7f7f7f
	w ^= ones * uint64(c)
	return ^(w&low + low | w | low)
}

// escapeTouchesGram reports whether one of the marked bytes begins an escape that
// could be part of an occurrence and reaches the gram at p[lookBack:].
func (s *Secret) escapeTouchesGram(p []byte, marks uint64) bool {
	// From the first three bytes only \uXXXX is long enough.
	const near = ^uint64(0xffffff)
	marks &= near | markBytes(binary.LittleEndian.Uint64(p)>>8, 'u')
	for ; marks != 0; marks &= marks - 1 {
		i := bits.TrailingZeros64(marks) / 8
		e := openEscape(p[i])
		for i++; i < len(p) && e.add(p[i]); i++ {
			if e.complete() {
				if i >= lookBack && s.mayHold(e.value) {
					return true
				}
				break
			}
		}
		if i == len(p) { // the next piece may complete it
			return true
		}
	}
	return false
}
