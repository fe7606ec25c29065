package contract

import (
	"encoding/json"
	"slices"

	"github.com/postern-proxy/postern/internal/mcp"
	"github.com/postern-proxy/postern/internal/tools"
	"github.com/postern-proxy/postern/rules"
)

const anyHost = "*"

// Code is a kind of broad authority.
type Code string

// The kinds.
const (
	ShellTool          Code = "shell_tool"
	FetchTool          Code = "fetch_tool"
	WriteAsRead        Code = "write_as_read"
	WildcardCredential Code = "wildcard_credential"
	SharedCredential   Code = "shared_credential"
	Observe            Code = "observe"
)

var advice = map[Code]string{
	ShellTool:          "It seems to run any command or code. Leave it out of mcp.tools, or narrow it with a schema in mcp.overrides.",
	FetchTool:          "It seems to take any URL, which the server can reach past Postern's routes. Leave it out of mcp.tools, or narrow it with a schema in mcp.overrides.",
	WriteAsRead:        "Its name or annotations say that it writes, and the config's class lets it run unattended.",
	WildcardCredential: "Every host below the wildcard gets the credential. List the hosts.",
	SharedCredential:   "Writes go out under a credential that reads use too. Give reads a weaker one and add write_credential, or allow only reads.",
	Observe:            "Every public HTTPS host can be reached. Turn the log into routes with postern learn, and remove observe.",
}

// Flag is authority that is broader than a reviewer may expect.
type Flag struct {
	Code   Code   `json:"code"`
	Route  string `json:"route"`
	Tool   string `json:"tool,omitempty"`
	Advice string `json:"advice"`
}

// flagRows flags each route once for each kind. A secret counts as shared across routes too.
func (c *Contract) flagRows() {
	reads := map[string]bool{}
	for _, row := range c.Rows {
		reads[row.Identity] = reads[row.Identity] || row.SideEffect == Read
	}
	seen := map[Flag]bool{}
	for _, row := range c.Rows {
		flagIf := func(broad bool, code Code) {
			if flag := (Flag{Code: code, Route: row.Route, Advice: advice[code]}); broad && !seen[flag] {
				seen[flag], c.Flags = true, append(c.Flags, flag)
			}
		}
		flagIf(row.Identity != "" && row.wildcard, WildcardCredential)
		flagIf(row.Identity != "" && row.SideEffect != Read && reads[row.Identity], SharedCredential)
		flagIf(row.Host == anyHost, Observe)
	}
}

var (
	shellWords   = []string{"shell", "bash", "sh", "zsh", "powershell", "terminal", "ssh", "exec", "execute", "eval", "evaluate", "spawn", "repl"}
	programWords = []string{"code", "python", "javascript", "js", "process", "program"} // after "run"
	commandWords = []string{"command", "commands", "cmd", "cmdline", "argv", "script", "sql"}
	urlWords     = []string{"url", "urls", "uri", "uris", "href"}
	urlFormats   = []string{"uri", "url", "iri", "uri-reference"}
	fetchWords   = []string{"curl", "wget", "http", "navigate", "scrape", "crawl"}
)

func toolFlags(route string, tool *tools.Tool) []Flag {
	name, parameters := tools.Words(tool.Name), parametersOf(tool)
	runs := anyIn(name, shellWords) || slices.Contains(name, "run") && (anyIn(name, programWords) || anyIn(name, commandWords))
	judged := tools.Classify(tool.Definition)
	var flags []Flag
	flagIf := func(broad bool, code Code) {
		if broad {
			flags = append(flags, Flag{Code: code, Route: route, Tool: tool.Name, Advice: advice[code]})
		}
	}
	flagIf(takesAny(parameters, runs, func(p parameter) bool { return slices.Contains(commandWords, p.noun) }), ShellTool)
	flagIf(takesAny(parameters, anyIn(name, fetchWords), func(p parameter) bool {
		return slices.Contains(urlWords, p.noun) || slices.Contains(urlFormats, p.format)
	}), FetchTool)
	flagIf(tool.Class == rules.Read && judged != rules.Read && judged != rules.Unknown, WriteAsRead)
	return flags
}

func anyIn(words, set []string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(set, word) })
}

type parameter struct {
	noun, format string // noun is the last word of its name
	free         bool   // the agent can put any text in it
}

// takesAny reports whether a telling parameter is free. With none, a telling name makes every parameter count.
func takesAny(parameters []parameter, tellingName bool, telling func(parameter) bool) bool {
	byName := tellingName && !slices.ContainsFunc(parameters, telling)
	return slices.ContainsFunc(parameters, func(p parameter) bool { return p.free && (byName || telling(p)) })
}

func parametersOf(tool *tools.Tool) []parameter {
	var extra mcp.Object
	_ = json.Unmarshal(tool.Rule.Schema, &extra) // with no schema, nothing is narrowed
	declared := tool.Definition.Object("inputSchema").Object("properties")
	var parameters []parameter
	for name := range declared {
		own, narrowed := declared.Object(name), extra.Object("properties").Object(name)
		// The server's own pattern is likely to say no more than "a URL".
		fixed := hasChoices(own) || hasChoices(narrowed) || narrowed["pattern"] != nil || extra.Object("properties")[name] == false
		p := parameter{format: own.Text("format"), free: !fixed && !slices.Contains([]string{"boolean", "integer", "number"}, own.Text("type"))}
		if words := tools.Words(name); len(words) > 0 {
			p.noun = words[len(words)-1]
		}
		parameters = append(parameters, p)
	}
	return parameters
}

func hasChoices(schema mcp.Object) bool { return schema["enum"] != nil || schema["const"] != nil }
