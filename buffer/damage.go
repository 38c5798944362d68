package buffer

import (
	"errors"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/internal/disk"
)

// noteDamage remembers and logs damage the first time that it is met, and returns err.
func (l *Log) noteDamage(err error) error {
	var damage *disk.DamageError
	if !errors.As(err, &damage) {
		return err
	}
	l.mu.Lock()
	_, known := l.damage[damage.Path]
	l.damage[damage.Path] = damage.Error()
	l.mu.Unlock()
	if !known {
		l.options.Logger.Error("a stored file is damaged and will not be served", zap.Error(err))
	}
	return err
}

// Damage describes each damaged file met since the log was opened.
func (l *Log) Damage() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Sorted(maps.Values(l.damage))
}
