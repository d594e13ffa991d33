package main

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	code = regexp.MustCompile("(?s)```.*?```|`[^`]+`")
	// An entry of the changelog is a heading, a paragraph or a top-level list item.
	entryStart = regexp.MustCompile(`\n\s*\n|\n[-*] `)
	upgrade    = regexp.MustCompile(`(?i)\bupgrad`)
)

// manualCode returns the code spans and blocks of the manual in dir.
func manualCode(dir string) (string, error) {
	pages, err := fs.Glob(os.DirFS(dir), "docs/*.md")
	if err != nil {
		return "", err
	}
	var found []string
	for _, page := range append(pages, "README.md") {
		text, err := os.ReadFile(filepath.Join(dir, page))
		if err != nil {
			return "", err
		}
		found = append(found, code.FindAllString(string(text), -1)...)
	}
	return strings.Join(found, "\n"), nil
}

// upgradeSteps returns the code in the changelog's entries that are new since
// the release, and that speak of upgrading or stand under a heading that does.
func upgradeSteps(releasedDir, currentDir string) (string, error) {
	released, releasedErr := changelog(releasedDir)
	current, currentErr := changelog(currentDir)
	var found []string
	heading := ""
	for _, entry := range entryStart.Split(current, -1) {
		entry = strings.TrimSpace(entry)
		if strings.HasPrefix(entry, "#") {
			heading = entry
		}
		if upgrade.MatchString(heading+" "+entry) && !strings.Contains(released, entry) {
			found = append(found, code.FindAllString(entry, -1)...)
		}
	}
	return strings.Join(found, "\n"), errors.Join(releasedErr, currentErr)
}

func changelog(dir string) (string, error) {
	text, err := os.ReadFile(filepath.Join(dir, "CHANGELOG.md"))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return string(text), err
}

// shownIn errs on the side of protecting a name, since the manual often leaves
// out the package or the type.
func (n name) shownIn(manual string) bool {
	if n.member != "" {
		return mentions(manual, `\b`+n.member+`\b`)
	}
	return mentions(manual, `([^.\w]|\b`+regexp.QuoteMeta(path.Base(n.pkg))+`\.)`+n.object+`\b`)
}

// namedIn wants package.Object, or Type.Member.
func (n name) namedIn(steps string) bool {
	if n.member != "" {
		return mentions(steps, `\b`+n.object+`\.`+n.member+`\b`)
	}
	return mentions(steps, `\b`+regexp.QuoteMeta(n.String())+`[^.\w]`)
}

func mentions(text, pattern string) bool { return regexp.MustCompile(pattern).MatchString(text) }
