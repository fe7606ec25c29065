package rules

import (
	"strconv"
	"testing"
)

func numberedPlace(n int) place { return place{uri: "/" + strconv.Itoa(n)} }

func TestACallThatFollowsNoRedirectTakesNoLock(t *testing.T) {
	c, who := newChains(), party{subject: "a"}
	c.add(who, numberedPlace(1), 1)
	c.add(who, numberedPlace(1), 3)
	if hops := c.take(who, numberedPlace(1)); hops != 3 {
		t.Errorf("%d hops", hops)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if hops := c.take(who, numberedPlace(1)); hops != 0 {
		t.Errorf("%d hops on a second visit", hops)
	}
}

func TestChainsThatNobodyFollowsAreBoundedInAll(t *testing.T) {
	const sandboxes = chainsInAll/chainsPerSandbox + 1
	c := newChains()
	for s := range sandboxes {
		for n := range chainsPerSandbox + 1 {
			c.add(party{subject: strconv.Itoa(s)}, numberedPlace(n), 2)
		}
	}
	counted := 0
	for i := range c.bySlot {
		counted += int(c.bySlot[i].Load())
	}
	if counted != chainsInAll || c.total != chainsInAll {
		t.Errorf("the slots count %d chains, and the total is %d", counted, c.total)
	}
	first, last := party{subject: "0"}, party{subject: strconv.Itoa(sandboxes - 1)}
	if c.take(first, numberedPlace(1)) != 0 || c.take(last, numberedPlace(0)) != 0 || c.take(last, numberedPlace(1)) != 2 {
		t.Error("the oldest chains are not the ones that were forgotten")
	}
}
