package target

import "strings"

// WrittenByUs says whether livecert was the last to write one of the object's fields.
func (o *Object) WrittenByUs() bool { return strings.Contains(" "+o.LastWrites, " "+FieldManager+"@") }
