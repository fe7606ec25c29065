package tools

import (
	"regexp"
	"slices"
	"strings"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/rules"
)

var (
	readVerbs = wordSet(`get list read search find query describe show view fetch retrieve lookup inspect analyze analyse wait`)
	// These stand for a read at either end of a name, as in git_status, and for nothing in the middle.
	readWords = wordSet(`count check status info stat stats diff log logs history compare explain preview browse grep tree
		snapshot screenshot summarize summarise extract parse map checks validate schema details metadata help whoami echo ping`)

	destructiveVerbs = wordSet(`delete del remove rm rmdir purge revoke destroy drop erase wipe truncate terminate kill
		uninstall prune reset clear flush discard overwrite unlink expunge shred evict trash force teardown deprovision nuke`)
	financialVerbs = wordSet(`pay charge refund transfer purchase buy sell withdraw trade donate`)
	publishVerbs   = wordSet(`publish send post reply comment tweet broadcast share invite notify announce deploy
		release merge push submit email forward`)
	otherWriteVerbs = wordSet(`create add insert append put patch update upsert edit modify change set unset write save
		move rename copy replace mark unmark toggle enable disable assign unassign lock unlock star unstar pin unpin
		archive restore close reopen cancel dismiss approve reject accept grant upload import sync apply install start
		stop restart run rerun exec execute trigger invoke commit checkout fork revert rollback rotate register subscribe
		unsubscribe follow unfollow schedule manage make generate attach detach link ack acknowledge record store resolve unresolve
		build rebuild refresh reindex regenerate recreate migrate convert increment decrement activate deactivate suspend pause resume`)

	// Writing one of these moves money.
	moneyNouns = wordSet(`payment payments payout charge refund transfer invoice subscription order`)
	// Writing one of these shows it to other people.
	publicNouns = wordSet(`comment message post reply review release issue gist email`)
	// After one of these a second verb follows, as in get_or_create.
	conjunctions = wordSet(`and or then`)
	// These are nouns too, so get_commit and workflow_run_list only read. Any other write verb spoils a read wherever it stands.
	alsoNouns = wordSet(`commit run release comment post reply merge push deploy email change patch record store link
		schedule trigger fork star lock pin archive import sync share invite tweet charge refund transfer purchase trade
		checkout grant set update`)

	plainName = regexp.MustCompile(`^[A-Za-z0-9_./:-]+$`)
	nameWord  = regexp.MustCompile(`[A-Z]?[a-z]+|[A-Z]+`)
	// acronymEnd finds the seam in APIDelete.
	acronymEnd = regexp.MustCompile(`([A-Z])([A-Z][a-z])`)
)

type words map[string]bool

func wordSet(list string) words {
	set := words{}
	for word := range strings.FieldsSeq(list) {
		set[word] = true
	}
	return set
}

func (w words) anyOf(name []string) bool {
	return slices.ContainsFunc(name, func(word string) bool { return w[word] })
}

// Classify gives a tool's class from its name, which its annotations can raise and never lower.
func Classify(definition mcp.Object) rules.Risk {
	name, hints := definition.Text("name"), definition.Object("annotations")
	parts := Words(name)
	readOnly := hints["readOnlyHint"] == true
	if destructiveVerbs.anyOf(parts) || hints["destructiveHint"] == true {
		return rules.Destructive
	}
	if len(parts) == 0 || !plainName.MatchString(name) {
		return rules.Unknown
	}
	if named := namesRead(parts); named != noRead {
		if readOnly && named.borneOut(parts, definition.Text("description")) {
			return rules.Read
		}
		return rules.Unknown
	}
	class := writeClass(parts)
	if class != rules.Unknown && !readOnly && hints["destructiveHint"] != false {
		return rules.Destructive // the protocol's default
	}
	return class
}

// Words splits a name at its punctuation and capitals, into lower case.
func Words(name string) []string {
	parts := nameWord.FindAllString(acronymEnd.ReplaceAllString(name, "$1 $2"), -1)
	for i, part := range parts {
		parts[i] = strings.ToLower(part)
	}
	return parts
}

func writes(word string) bool {
	return otherWriteVerbs[word] || publishVerbs[word] || financialVerbs[word]
}

func writeClass(name []string) rules.Risk {
	switch {
	case !slices.ContainsFunc(name, writes):
		return rules.Unknown
	case financialVerbs.anyOf(name) || moneyNouns.anyOf(name):
		return rules.Financial
	case publishVerbs.anyOf(name) || publicNouns.anyOf(name):
		return rules.Publish
	default:
		return rules.ReversibleWrite
	}
}
