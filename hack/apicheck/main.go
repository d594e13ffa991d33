// Command apicheck fails if the module in one directory breaks a name that the
// manual of the release in another showed, unless CHANGELOG.md gives the step.
//
// It does not use apidiff, which calls every type changed that has moved to
// another package behind an alias, and then compares none of its fields.
package main

import (
	"fmt"
	"os"
	"slices"
	"strings"
)

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: apicheck RELEASED-DIR CURRENT-DIR")
		os.Exit(2)
	}
	breaks, err := check(os.Args[1], os.Args[2])
	if err != nil {
		fmt.Fprintln(os.Stderr, "apicheck:", err)
		os.Exit(2)
	}
	if len(breaks) > 0 {
		fmt.Fprintf(os.Stderr, "These changes break what the released manual shows:\n  %s\n"+
			"Undo each, or name it in backquotes in an entry of CHANGELOG.md that says how to upgrade.\n", strings.Join(breaks, "\n  "))
		os.Exit(1)
	}
}

// check returns a line for each break that has no upgrade step.
func check(releasedDir, currentDir string) (breaks []string, err error) {
	released, err := loadAPI(releasedDir)
	if err != nil {
		return nil, err
	}
	current, err := loadAPI(currentDir)
	if err != nil {
		return nil, err
	}
	manual, err := manualCode(releasedDir)
	if err != nil {
		return nil, err
	}
	steps, err := upgradeSteps(releasedDir, currentDir)
	if err != nil {
		return nil, err
	}
	before, after := released.facts(current), current.facts(released)
	for n, facts := range before {
		lost := slices.IndexFunc(facts, func(fact string) bool { return !slices.Contains(after[n], fact) })
		if lost < 0 || !n.shownIn(manual) || n.namedIn(steps) {
			continue
		}
		switch owner := (name{pkg: n.pkg, object: n.object}); {
		case after[n] != nil:
			breaks = append(breaks, fmt.Sprintf("%s: was %s, and is %s", n, facts[lost], strings.Join(after[n], ", ")))
		case n == owner, after[owner] != nil: // The members of a type that has gone need no line.
			breaks = append(breaks, n.String()+": removed")
		}
	}
	slices.Sort(breaks)
	return breaks, nil
}
