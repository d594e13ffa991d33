package file

// NewWithBackend is New with another way to open the watch.
var NewWithBackend = newProvider
