package provider

// findByName returns a function that finds the previous version of a part, or else
// returns none. Most parts are at the position where they were, so the map of
// names is built only when one has moved.
func findByName[T any](parts []T, nameOf func(T) string, none T) func(position int, name string) T {
	var byName map[string]T
	return func(position int, name string) T {
		if position < len(parts) && nameOf(parts[position]) == name {
			return parts[position]
		}
		if byName == nil {
			byName = make(map[string]T, len(parts))
			for _, part := range parts {
				byName[nameOf(part)] = part
			}
		}
		if part, ok := byName[name]; ok {
			return part
		}
		return none
	}
}
