//go:build linux

// Bench measures Postern beside Squid and nginx and prints a Markdown table.
//
//	go run ./test/bench [flags] bin/postern
//
// It runs in a network namespace with no uplink. The proxy has one core; the load, the origin and
// Vault share another. A figure is the proxy's CPU time or memory per unit of work, as the median
// of interleaved rounds. Only ratios within one run mean anything.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/postern-proxy/postern/internal/testenv"
)

const (
	maxRounds   = 100
	maxDuration = time.Minute
)

type options struct {
	binary   string
	rows     []row
	proxies  []string
	rounds   int
	duration time.Duration
	more     bool
	chart    string

	cpuProfile, mutexProfile string
}

func main() {
	opts, err := parseOptions()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	os.Exit(testenv.RunScript(func(t testenv.T) { run(t, opts) }))
}

func parseOptions() (options, error) {
	programs := []string{postern.program, squid.program, nginx.program}

	var opts options
	wantRows := flag.String("rows", "", "the rows to measure (default all)")
	wantProxies := flag.String("proxies", strings.Join(programs, ","), "the proxies to measure")
	flag.IntVar(&opts.rounds, "rounds", 9, "how often each figure is measured")
	flag.DurationVar(&opts.duration, "duration", time.Second, "the length of one measurement")
	flag.StringVar(&opts.cpuProfile, "cpuprofile", "", "write Postern's CPU profile to `file`; each measurement replaces it")
	flag.StringVar(&opts.mutexProfile, "mutexprofile", "", "likewise its mutex profile, and let it use both cores")
	flag.BoolVar(&opts.more, "more", false, "measure the second set of rows, which have no peer")
	flag.StringVar(&opts.chart, "chart", "", "write an SVG chart of the rows that have Squid or nginx to `file`")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: bench [flags] POSTERN_BINARY")
		flag.PrintDefaults()
	}
	flag.Parse()

	switch {
	case flag.NArg() != 1:
		return opts, errors.New("give the path of the postern binary, after any flags (-h lists them)")
	case opts.rounds < 1 || opts.rounds > maxRounds:
		return opts, fmt.Errorf("-rounds must be from 1 to %d", maxRounds)
	case opts.duration <= 0 || opts.duration > maxDuration:
		return opts, fmt.Errorf("-duration must be above zero and at most %s", maxDuration)
	}
	var pathErr error
	opts.binary, pathErr = filepath.Abs(flag.Arg(0))
	set := rows
	if opts.more {
		set = moreRows()
	}
	var rowNames []string
	for _, r := range set {
		rowNames = append(rowNames, r.name)
	}
	chosen, rowsErr := choose("-rows", cmp.Or(*wantRows, strings.Join(rowNames, ",")), rowNames)
	opts.rows = slices.DeleteFunc(slices.Clone(set), func(r row) bool { return !slices.Contains(chosen, r.name) })
	var proxiesErr error
	opts.proxies, proxiesErr = choose("-proxies", *wantProxies, programs)
	return opts, errors.Join(pathErr, rowsErr, proxiesErr)
}

func choose(flagName, list string, known []string) ([]string, error) {
	chosen := strings.Split(list, ",")
	for _, name := range chosen {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s: %q is not one of %s", flagName, name, strings.Join(known, ", "))
		}
	}
	return chosen, nil
}

// contenders lists the proxies that this run measures on r.
func (o options) contenders(r row) []proxy {
	all := append([]proxy{r.postern}, r.peers...)
	return slices.DeleteFunc(all, func(p proxy) bool { return !slices.Contains(o.proxies, p.program) })
}

func run(t testenv.T, opts options) {
	proxyCore, isolated := os.LookupEnv(proxyCoreVariable)
	if !isolated {
		if err := rerunIsolated(t.Context(), opts.mutexProfile != ""); err != nil {
			t.Fatal("bench:", err)
		}
		return
	}
	if err := prepareNamespaces(); err != nil {
		t.Fatal(err)
	}
	lab := openLab(t, opts, proxyCore)
	found := measureAll(lab, opts)
	if opts.more {
		fmt.Print(soloTable(opts.rows, found))
	} else {
		fmt.Print(table(opts.rows, found))
	}
	if opts.chart != "" {
		lab.must(os.WriteFile(opts.chart, chart(opts.rows, found), 0o644))
	}
}

func measureAll(lab *lab, opts options) samples {
	found := samples{}
	for round := range opts.rounds {
		for _, r := range opts.rows {
			contenders := opts.contenders(r)
			for i := range contenders {
				// Rotating the order keeps a drift in the machine's speed from favouring one proxy.
				p := contenders[(i+round)%len(contenders)]
				cost := lab.measure(r, p)
				fmt.Fprintf(os.Stderr, "round %d/%d  %-13s %-21s %8.1f\n", round+1, opts.rounds, r.name, p.name, cost)
				key := cell{r.name, p.name}
				found[key] = append(found[key], cost)
			}
		}
	}
	return found
}
