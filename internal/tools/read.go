package tools

import (
	"slices"
	"strings"
	"unicode"
)

// A reading is how plainly a name says that its tool reads.
type reading int

const (
	noRead reading = iota
	// ambiguous names fit a write as well, as reorder_list_items, status_update and log_time do.
	ambiguous
	plainRead
)

var (
	// Leading a name, these are as likely to mean making one.
	makingWords = wordSet(`log snapshot map`)
	particles   = wordSet(`in out off`)
	// A description may open with these, besides the read verbs, to say that its tool reads.
	tellingVerbs = wordSet(`return provide`)
)

func namesRead(name []string) reading {
	for i, word := range name {
		if writes(word) && (i == 0 || !alsoNouns[word] || conjunctions[name[i-1]]) {
			return noRead
		}
	}
	first, last := name[0], name[len(name)-1]
	leads, ends := readVerbs[first] || readWords[first], readVerbs[last] || readWords[last]
	verb := slices.IndexFunc(name, func(word string) bool { return readVerbs[word] || writes(word) })
	switch {
	case leads && first != "get" && writes(last),
		len(name) > 1 && (makingWords[first] || first == "check" && particles[name[1]]):
		return ambiguous
	case leads:
		return plainRead
	case verb == 1 && len(name) > 2 && writes(name[verb]): // as in tracker_update_status
		return noRead
	case ends:
		return plainRead
	case (verb == 1 || verb == 2) && readVerbs[name[verb]]: // what comes before may be a server's name, or a verb that no list has
		return ambiguous
	}
	return noRead
}

// borneOut holds a name against the verb that its description opens with. That can only take a read away.
func (r reading) borneOut(name []string, description string) bool {
	verb := stems(openingWord(description))
	switch {
	case readVerbs.anyOf(verb) || tellingVerbs.anyOf(verb):
		return true
	case r == ambiguous || slices.ContainsFunc(verb, writes) || destructiveVerbs.anyOf(verb):
		return false
	}
	// In empty_list, "Empty the list" shows which word is the verb.
	return readWords[name[0]] || !slices.Contains(verb, name[0])
}

// openingWord starts a description's first phrase. It passes over labels, such as "Purpose:", and "This tool".
func openingWord(description string) string {
	const enough = 200
	text := strings.ToLower(description[:min(len(description), enough)])
	for phrase := range strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune("|:.\n", r) }) {
		words := strings.FieldsFunc(phrase, func(r rune) bool { return !unicode.IsLetter(r) })
		if len(words) > 2 && words[0] == "this" && words[1] == "tool" {
			return words[2]
		} else if len(words) > 1 {
			return words[0]
		}
	}
	return ""
}

// stems returns the forms that a verb such as "lists", "searches" or "queries" may have in a name.
func stems(verb string) []string {
	if stem, ok := strings.CutSuffix(verb, "ies"); ok {
		return []string{stem + "y"}
	}
	return []string{verb, strings.TrimSuffix(verb, "s"), strings.TrimSuffix(verb, "es")}
}
