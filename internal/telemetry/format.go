package telemetry

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Format appends a Record's line to a buffer. A Log calls it from many goroutines at once.
type Format func(line []byte, r *Record) []byte

// JSON is the format for machines. Its "v" is the format's version.
func JSON(b []byte, r *Record) []byte {
	b = append(b, `{"v":1,"time":"`...)
	b = r.Start.UTC().Truncate(time.Millisecond).AppendFormat(b, time.RFC3339Nano)
	b = r.ID.append(append(b, `","id":"`...))
	if r.Source.IsValid() {
		b = r.Source.AppendTo(append(b, `","source":"`...))
	}
	b = append(b, '"')
	b = appendText(b, `,"event":`, string(r.Event))
	b = appendText(b, `,"sandbox":`, r.Sandbox)
	b = appendText(b, `,"route":`, r.Route)
	b = appendText(b, `,"host":`, r.Target.Host.String())
	b = appendNonZero(b, `,"port":`, int64(r.Target.Port))
	b = appendText(b, `,"method":`, LoggedMethod(r.Method))
	b = appendText(b, `,"tool":`, r.Tool)
	b = appendText(b, `,"class":`, string(r.Class))
	b = appendNonZero(b, `,"status":`, int64(r.Status))
	b = appendText(b, `,"refusal":`, string(r.Refusal))
	b = appendText(b, `,"cause":`, r.Cause)
	b = appendText(b, `,"config_key":`, r.Key)
	b = appendText(b, `,"redirect_to":`, r.RedirectTo)
	if r.Event == Call {
		b = appendCall(b, r)
	}
	return append(b, "}\n"...)
}

func appendCall(b []byte, r *Record) []byte {
	if r.Refusal != "" {
		b = appendText(b, `,"stage":`, r.Stage.String())
	}
	b = strconv.AppendInt(append(b, `,"request_bytes":`...), r.RequestBytes, 10)
	b = strconv.AppendInt(append(b, `,"response_bytes":`...), r.ResponseBytes, 10)
	b = strconv.AppendBool(append(b, `,"credential":`...), r.Keyed)
	b = appendNonZero(b, `,"vault_version":`, int64(r.VaultVersion))
	b = strconv.AppendInt(append(b, `,"duration_us":`...), r.Duration.Microseconds(), 10)
	b = append(b, `,"stages_us":{`...)
	for stage, took := range r.Stages {
		if stage > 0 {
			if took == 0 {
				continue
			}
			b = append(b, ',')
		}
		b = append(append(append(b, '"'), stageNames[stage]...), `":`...)
		b = strconv.AppendInt(b, took.Microseconds(), 10)
	}
	return append(b, '}')
}

func appendNonZero(b []byte, key string, n int64) []byte {
	if n == 0 {
		return b
	}
	return strconv.AppendInt(append(b, key...), n, 10)
}

// appendText writes a JSON string. Every logged text is ASCII, so any other byte is escaped on its own.
func appendText(b []byte, key, text string) []byte {
	if text == "" {
		return b
	}
	b = append(append(b, key...), '"')
	for i := range len(text) {
		if c := text[i]; c < ' ' || c > '~' || c == '"' || c == '\\' {
			b = fmt.Appendf(b, `\u%04x`, c)
		} else {
			b = append(b, c)
		}
	}
	return append(b, '"')
}

// LoggedMethod keeps a sandbox from writing free text into the log.
func LoggedMethod(method string) string {
	if len(method) > 16 || strings.ContainsFunc(method, func(r rune) bool { return (r < 'A' || r > 'Z') && r != '-' }) {
		return "OTHER"
	}
	return method
}

// Text is the format for a terminal.
func Text(b []byte, r *Record) []byte {
	what, where := LoggedMethod(r.Method), r.Target.Host.String()
	if r.Event != Call {
		what = string(r.Event)
	}
	if r.Target.Port != 0 {
		where = r.Target.Authority()
	}
	if r.Event == SandboxAdded || r.Event == SandboxRemoved {
		return fmt.Appendf(b, "%s %s %s %+q\n", r.Start.Format(time.TimeOnly), r.ID, what, r.Sandbox)
	}
	b = fmt.Appendf(b, "%s %s %s %s %s", r.Start.Format(time.TimeOnly), r.ID, r.Source, what, where)
	if r.Event == Call {
		b = fmt.Appendf(b, " %d %dB %s", r.Status, r.ResponseBytes, r.Duration.Round(100*time.Microsecond))
	}
	if r.Tool != "" {
		b = fmt.Appendf(b, " %+q %s", r.Tool, r.Class)
	}
	if r.Keyed {
		b = append(b, " keyed"...)
	}
	if r.Refusal != "" {
		b = fmt.Appendf(b, " REFUSED %s", r.Refusal)
	}
	if r.Cause != "" {
		b = fmt.Appendf(b, " (%s)", r.Cause)
	}
	return append(b, '\n')
}
