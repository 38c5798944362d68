package status

// Archive is the state of archiving.
type Archive struct{}
