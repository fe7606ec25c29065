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
	grams []uint64 // a Bloom filter of each form's first grams; its length is a power of two
}

const (
	gramLen = 3
	// Every call pays for building the fine filter. The coarse one takes fewer
	// samples of a long secret's input, and is built once that much is left to read.
	fineBlock, fineWords     = 24, 64
	coarseBlock, coarseWords = 160, 1024
	coarseInput              = 4 << 10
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

func (s *Secret) newFilter(maxBlock, words int) filter {
	f := filter{block: min(s.plainLen-gramLen+1, maxBlock), grams: make([]uint64, words)}
	if f.block < 1 {
		return f
	}
	for _, start := range s.starts {
		form := s.text[start : start+f.block+gramLen-1]
		gram := uint32(gramByte[form[0]])<<16 | uint32(gramByte[form[1]])<<24
		for _, c := range form[2:] {
			gram = gram>>8&^0xff | uint32(gramByte[c])<<24
			word, set := f.bloom(gram >> 8)
			*word |= set
		}
	}
	return f
}

func (f *filter) bloom(gram uint32) (word *uint64, set uint64) {
	h := uint64(gram) * 0x9e3779b97f4a7c15
	return &f.grams[int(h>>40)&(len(f.grams)-1)], 1<<(h>>58) | 1<<(h>>52&63)
}

// skip returns the start of the first fine block of p, from the given offset on, in
// which an occurrence may start. The last few bytes of p are never ruled out.
func (s *Secret) skip(p []byte, from int) int {
	if len(p)-from < coarseInput || s.fine.block < fineBlock {
		return s.skipBy(&s.fine, p, from, len(p))
	}
	s.buildCoarse.Do(func() { s.coarse = s.newFilter(coarseBlock, coarseWords) })
	for {
		from = s.skipBy(&s.coarse, p, from, len(p))
		end := from + s.coarse.block
		if from = s.skipBy(&s.fine, p, from, end); from < end {
			return from
		}
	}
}

// skipBy passes over the blocks that f rules out, of those that start before until.
func (s *Secret) skipBy(f *filter, p []byte, from, until int) int {
	toWindow := f.block - 1 - lookBack // from a block's start to the eight bytes that end with its gram
	if toWindow+from < 0 || f.block < 1 {
		return from
	}
	at := from + toWindow
	for end := min(until+toWindow, len(p)-7); at < end; at += f.block {
		w := binary.LittleEndian.Uint64(p[at : at+8])
		word, set := f.bloom(uint32(gramByte[byte(w>>40)]) | uint32(gramByte[byte(w>>48)])<<8 | uint32(gramByte[w>>56])<<16)
		if *word&set == set {
			break
		}
		if marks := markBytes(w, '%') | markBytes(w, '\\'); marks != 0 && s.escapeTouchesGram(p[at:], marks) {
			break
		}
	}
	return at - toWindow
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
