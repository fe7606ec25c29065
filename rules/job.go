package rules

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
)

// Job is what `postern run` adds to a config, or uses in place of one.
type Job struct {
	// Allow holds hosts, and Presets holds NAME or NAME=HOST. A host written
	// with http:// is reached without TLS. Commas separate several values.
	Allow, Presets []string
	Observe        bool
	// Sandbox names the entry of sandboxes whose policy the job gets. By default it gets every route.
	Sandbox string
	// Getenv, if set, lets a preset in Presets take its key from its service's
	// usual variable. That key goes to the preset's own hosts, never to one given with =HOST.
	Getenv func(string) string
}

// JobError is a mistake in a Job, rather than in the config file.
type JobError struct{ error }

// LoadJob returns the policy of one command in a jail of its own. Every source
// address is that command, and every name resolves so that it can read its refusals. The path may be empty.
func LoadJob(path string, job Job) (*Policy, error) {
	var c config
	if path != "" {
		if err := c.load(path); err != nil {
			return nil, err
		}
	}
	if err := job.addTo(&c); err != nil {
		return nil, &JobError{err}
	}
	c.Listen = listenConfig{}
	p, err := c.compile()
	if err != nil {
		return nil, err
	}
	caller := Caller{sandbox: &sandbox{name: "run"}}
	if job.Sandbox != "" {
		if caller, err = p.CallerNamed(job.Sandbox); err != nil {
			return nil, &JobError{err}
		}
	}
	if caller.sandbox.routes != nil && len(job.Allow)+len(job.Presets) > 0 {
		return nil, &JobError{fmt.Errorf("the sandbox %q lists its routes, so --allow and --preset cannot add one: add it in the config", job.Sandbox)}
	}
	p.job, p.settings.Listen = caller.sandbox, Listen{}
	p.settings.Store = Store{} // two jobs have one name, and must share nothing
	return p, nil
}

// jobSource stands for all of a job's addresses, so that IPv4 and IPv6 are one sandbox.
var jobSource = netip.AddrFrom4([4]byte{127, 0, 0, 1})

func (j Job) addTo(c *config) error {
	c.Observe = c.Observe || j.Observe
	for _, value := range splitCommas(j.Presets) {
		if err := j.addPreset(c, value); err != nil {
			return fmt.Errorf("--preset %q: %w", value, err)
		}
	}
	for _, value := range splitCommas(j.Allow) {
		host, err := c.flagHost(value)
		if err != nil {
			return fmt.Errorf("--allow %q: %w", value, err)
		}
		c.Routes = append(c.Routes, routeConfig{Host: host})
	}
	return nil
}

func (j Job) addPreset(c *config, value string) (err error) {
	var entry routeConfig
	name, host, hasHost := strings.Cut(value, "=")
	if err := entry.Preset.UnmarshalText([]byte(name)); err != nil {
		return err
	}
	switch p := presets()[string(entry.Preset)]; {
	case hasHost:
		entry.Host, err = c.flagHost(host)
	case p.needsHost():
		// The tool's own settings are not read: an agent can edit them.
		err = errors.New("name the registry that you use, as in --preset " + string(entry.Preset) + "=HOST")
	case p.KeyFromEnv && j.Getenv != nil:
		entry.Credential = p.keyIn(j.Getenv)
	}
	c.Routes = append(c.Routes, entry)
	return err
}

func (p *preset) keyIn(getenv func(string) string) *credentialConfig {
	for _, part := range p.Routes {
		if part.Credential == nil {
			continue
		}
		for _, name := range part.Credential.SandboxEnv {
			if getenv(string(name)) != "" {
				return &credentialConfig{secretConfig: secretConfig{env: name}}
			}
		}
	}
	return nil
}

// FlagHost reads a host as people paste it, and returns it as a route spells it.
// One that came with http:// is plain, and is also spelt as plain_http lists it.
func FlagHost(value string) (host string, plain bool, err error) {
	var c config
	pattern, err := c.flagHost(value)
	if c.PlainHTTP != nil {
		return Target(c.PlainHTTP[0]).String(), true, err
	}
	return pattern.String(), false, err
}

// flagHost also lists the host in plain_http if it came with http://.
func (c *config) flagHost(value string) (host hostPattern, err error) {
	value = strings.TrimSuffix(strings.TrimPrefix(value, "https://"), "/")
	authority, plain := strings.CutPrefix(value, "http://")
	if !plain {
		err = host.UnmarshalText([]byte(value))
		return host, err
	}
	var target plainTarget
	err = target.UnmarshalText([]byte(authority))
	c.PlainHTTP = append(c.PlainHTTP, target)
	return hostPattern{host: target.Host, port: target.Port}, err
}

func splitCommas(values []string) []string {
	var all []string
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			all = append(all, strings.TrimSpace(item))
		}
	}
	return all
}
