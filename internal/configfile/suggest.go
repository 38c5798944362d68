package configfile

import (
	"reflect"
	"regexp"
	"strings"
)

var keyLike = regexp.MustCompile(`^[A-Za-z][\w.-]{0,39}$`)

// unknownKey explains a key that section lacks. Bare says that it stood
// without a value inside braces.
func unknownKey(at Place, key string, bare bool, section reflect.Value) error {
	// {password: a,b} and {password:ab} both turn a secret into a key.
	if bare || !keyLike.MatchString(key) {
		return at.Errorf("unknown key; put a space after each colon and quote values that contain a comma "+
			"(the keys here are %s)",
			strings.Join(keysOf(section), ", "))
	}
	if nearest := nearestKey(key, section); nearest != "" {
		return at.child(key).Errorf("unknown key; did you mean %s?", nearest)
	}
	return at.child(key).Errorf("unknown key; the keys here are %s", strings.Join(keysOf(section), ", "))
}

func keysOf(section reflect.Value) []string {
	var keys []string
	for _, f := range fieldsOf(section, false) {
		keys = append(keys, f.key)
	}
	return keys
}

// nearestKey finds what a typo, or a key that lost its indentation, was meant
// to be. It returns "" if nothing is close.
func nearestKey(key string, section reflect.Value) string {
	key = strings.ToLower(key)
	nearest := ""
	least := max(2, len(key)/3) + 1
	for _, known := range keysOf(section) {
		distance := editDistance(key, known)
		if len(key) >= 3 && (strings.Contains(known, key) || strings.Contains(key, known)) {
			distance = min(distance, 2)
		}
		if distance < least {
			nearest = known
			least = distance
		}
	}
	for _, f := range fieldsOf(section, false) {
		if least <= 1 || !isSection(f.value.Type()) {
			continue
		}
		for _, inner := range keysOf(f.value) {
			if key == inner || key == f.key+"."+inner || key == f.key+"_"+inner {
				return inner + ", indented under " + f.key
			}
		}
	}
	return nearest
}

// editDistance is the Levenshtein distance. row[j] is that from the bytes of a seen so far to b[:j].
func editDistance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			above := row[j+1]
			row[j+1] = min(diagonal, row[j]+1, above+1)
			diagonal = above
		}
	}
	return row[len(b)]
}
