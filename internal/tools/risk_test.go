package tools_test

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/testenv"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

func TestNamesDecideAndAnnotationsOnlyRaise(t *testing.T) {
	const readOnly, gentle = `{"readOnlyHint":true}`, `{"destructiveHint":false}`
	for _, c := range []struct {
		hints string
		class rules.Risk
		names string
	}{
		{readOnly, rules.Read, "get_commit issue_read listDeletedItems git_status pull_request_read get_release_by_tag"},
		{readOnly, rules.Destructive, "delete_note getAndPurge APIDelete list.revoke DROP_TABLE get2delete"},
		{readOnly, rules.ReversibleWrite, "mark_notes_read notes_mark_read get_or_create_user find_and_replace set_status ci_update_status get_and_run rebuild_search_index crm_batch_mark_read"},
		{readOnly, rules.Unknown, "frobnicate target _ get_d\u0435lete get\u200b_note"},
		{gentle, rules.Unknown, "get_note"},
		{`{}`, rules.Unknown, "get_note frobnicate"},
		{`{"readOnlyHint":"true"}`, rules.Unknown, "get_note"},
		{`{"readOnlyHint":true,"destructiveHint":true}`, rules.Destructive, "get_note"},
		{`{}`, rules.Destructive, "create_note send_message"},
		{gentle, rules.ReversibleWrite, "create_note"},
		{gentle, rules.Publish, "send_message add_comment"},
		{gentle, rules.Financial, "create_refund pay_invoice"},
		{gentle, rules.Destructive, "remove_note"},
	} {
		for name := range strings.FieldsSeq(c.names) {
			if got := tools.Classify(object(t, `{"name":"`+name+`","annotations":`+c.hints+`}`)); got != c.class {
				t.Errorf("%+q with %s is %s, want %s", name, c.hints, got, c.class)
			}
		}
	}
}

func TestAWriteThatClaimsToBeReadOnlyIsNoReadByAnAmbiguousName(t *testing.T) {
	for _, c := range []struct {
		name, description string
		read              bool
	}{
		{"API-get-user", "Notes | Retrieve a user", true},
		{"crm-batch-read-objects", "\n Purpose:\n 1. This tool retrieves objects", true},
		{"crm_search_notes", "Searches the notes.", true},
		{"crm_search_notes", "", false},
		{"crm_search_feedback", "Rate an earlier search. Returns an id.", false},
		{"reorder_list_items", "Reorder list items.", false},
		{"resend_get_request", "Sends it again.", false},
		{"crm_list_update", "", false},
		{"status_update", "", false},
		{"metadata_set", "", false},
		{"show_status_update", "Shows one update.", true},
		{"get_status_update", "", true},
		{"log_time", "Log time on an issue.", false},
		{"log_entries", "Returns the entries.", true},
		{"snapshot_volume", "Snapshot a volume.", false},
		{"check_in", "Check in for a flight.", false},
		{"check_health", "Check the health.", true},
		{"empty_list", "Empties the list.", false},
		{"duplicate_view", "Duplicates a view.", false},
		{"notes_list", "All the notes.", true},
		{"query_database", "Execute any SQL.", false},
		{"list_users", "This tool deletes idle users, and lists the rest.", false},
	} {
		definition := mcp.Object{"name": c.name, "description": c.description, "annotations": map[string]any{"readOnlyHint": true}}
		if got := tools.Classify(definition); (got == rules.Read) != c.read {
			t.Errorf("%s, described as %q, is %s", c.name, c.description, got)
		}
	}
}

func TestReferenceServersReadsAreFoundAndNoWriteIsOne(t *testing.T) {
	if !testenv.InNamespace(t) {
		return
	}
	// Model-labelled, from the tools' descriptions.
	reads := strings.Fields(`read_file read_text_file read_media_file read_multiple_files list_directory list_directory_with_sizes
		directory_tree search_files get_file_info list_allowed_directories read_graph search_nodes open_nodes`)
	found, listed := 0, slices.Concat(listTools(t, "server-filesystem"), listTools(t, "server-memory"))
	for _, definition := range listed {
		tool := tools.NewTool(route(t, ""), definition)
		if err := tool.Usable(); err != nil {
			t.Errorf("%s: %v", tool.Name, err)
		}
		if slices.Contains(reads, tool.Name) {
			if tool.Class == rules.Read {
				found++
			}
			continue
		}
		definition["annotations"] = map[string]any{"readOnlyHint": true}
		if tool.Class == rules.Read || tools.Classify(definition) == rules.Read {
			t.Errorf("%s writes, and is a read or would be if it claimed so", tool.Name)
		}
	}
	t.Logf("%d of %d reads found, among %d tools", found, len(reads), len(listed))
	if found*10 < len(reads)*9 {
		t.Error("that is under 90%")
	}
}

func listTools(t *testing.T, server string) (definitions []mcp.Object) {
	t.Helper()
	name := "@modelcontextprotocol/" + server
	cmd := exec.Command(testenv.Program(t, "node"), filepath.Join(testenv.NodeModules(t, name), name, "dist", "index.js"), t.TempDir())
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), &sdk.CommandTransport{Command: cmd}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	for tool, err := range session.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		definitions = append(definitions, object(t, strings.Join(tools.Lines(tool), "")))
	}
	return definitions
}
