package command

import "encoding/json"

// JSON returns a report as -o json prints it.
func JSON[Report any](report Report) string {
	encoded, _ := json.MarshalIndent(report, "", "  ") // Strings always encode, and so do a certificate's dates.
	return string(encoded) + "\n"
}
