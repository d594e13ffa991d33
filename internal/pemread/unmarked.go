package pemread

import (
	"bytes"
	"encoding/base64"
	"iter"
)

// minEncodedRun is longer than a word and shorter than a line of PEM.
const minEncodedRun = 40

// unmarked is base64 outside any block that holds a certificate or PEM.
type unmarked struct {
	ok     bool
	offset int
	// kind is kindCertificate, or kindUnknown for PEM encoded once more.
	kind kind
}

// findUnmarked returns the first unmarked content of text that is not in a comment.
func findUnmarked(text []byte) unmarked {
	inComment, previous := false, 0
	for offset, run := range encodedRuns(text) {
		line, broken := lastLine(text[previous:offset])
		inComment = startsComment(bytes.TrimSpace(line)) || !broken && inComment
		previous = offset
		if inComment {
			continue
		}
		var head [minEncodedRun / 4 * 3]byte
		n, _ := base64.StdEncoding.Decode(head[:], run[:minEncodedRun]) // the run is in the alphabet
		if sniff(head[:n]) == kindCertificate {
			return unmarked{ok: true, offset: offset, kind: kindCertificate}
		}
		if bytes.Contains(head[:n], []byte(beginMarker)) {
			return unmarked{ok: true, offset: offset}
		}
	}
	return unmarked{}
}

// looksEncoded reports whether text could be the body of a block, or the start
// of one. Fingerprints in hexadecimal keep to one letter case.
func looksEncoded(text []byte) bool {
	if trimmed := bytes.TrimSpace(text); hasPrefix(trimmed, "MI") || string(trimmed) == "M" {
		return true
	}
	for _, run := range encodedRuns(text) {
		if bytes.ContainsAny(run, "GHIJKLMNOPQRSTUVWXYZ") && bytes.ContainsAny(run, "ghijklmnopqrstuvwxyz") {
			return true
		}
	}
	return false
}

// encodedRuns yields the long stretches of base64 characters, with their offsets.
func encodedRuns(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		start := 0
		for i := 0; i <= len(text); i++ {
			if i < len(text) && isBase64(text[i]) {
				continue
			}
			if i-start >= minEncodedRun && !yield(start, text[start:i]) {
				return
			}
			start = i + 1
		}
	}
}

func isBase64(c byte) bool {
	return 'A' <= c && c <= 'Z' || 'a' <= c && c <= 'z' || '0' <= c && c <= '9' || c == '+' || c == '/'
}

// isStillBase64 reports whether all of text is something readable in base64.
// Each level is a quarter shorter than the last, so the work stays linear.
func isStillBase64(text []byte) bool {
	compact := make([]byte, 0, len(text))
	for _, c := range text {
		switch {
		case isBase64(c):
			compact = append(compact, c)
		case !isSpace(c) && c != '=' && c != '"' && c != '\'':
			return false
		}
	}
	if len(compact) < minEncodedRun {
		return false
	}
	decoded, err := base64.StdEncoding.AppendDecode(nil, compact[:len(compact)/4*4])
	if err != nil {
		return false
	}
	if isJavaKeystore(decoded) || sniff(decoded) != kindUnknown {
		return true
	}
	decoded = normalize(decoded)
	return bytes.Contains(decoded, []byte(beginMarker)) || isStillBase64(decoded)
}
