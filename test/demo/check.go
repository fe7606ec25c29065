package main

import (
	"errors"
	"fmt"
	"strings"
)

// refusalHeader is in lower case, as HTTP/2 spells it.
const refusalHeader = "postern-refusal: "

func (s scene) check(answer, key string) error {
	head, body, _ := strings.Cut(answer, "\r\n\r\n")
	_, status, _ := strings.Cut(head, " ")
	refused := strings.Contains(strings.ToLower(head), refusalHeader+string(s.refusal))
	switch {
	case strings.Contains(answer, key):
		return errors.New("curl was shown the key")
	case s.refusal != "" && (!refused || !strings.HasPrefix(status, "403")):
		return fmt.Errorf("the call was not refused with 403 and %s", s.refusal)
	case s.refusal == "" && (!strings.HasPrefix(status, "200") || !strings.Contains(body, s.body)):
		return fmt.Errorf("the answer was not 200 with %q", s.body)
	}
	return nil
}

func checkLog(log, key string) error {
	if strings.Contains(log, key) {
		return errors.New("the log holds the key")
	}
	if calls := strings.Count(log, `"GET"`); calls != len(scenes) {
		return fmt.Errorf("the log has %d calls, not %d", calls, len(scenes))
	}
	for _, s := range scenes {
		if !strings.Contains(log, string(s.refusal)) {
			return fmt.Errorf("the log lacks %s", s.refusal)
		}
		if s.path != "/" && strings.Contains(log, s.path) {
			return fmt.Errorf("the log holds the path %s", s.path)
		}
	}
	return nil
}
