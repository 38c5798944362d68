// Package logging builds the structured logger of a long-running subcommand.
package logging

import (
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/walproxy/walproxy/internal/config"
)

// Logger writes to standard error, at a level that a reload may change.
type Logger struct {
	*zap.Logger
	level zap.AtomicLevel
}

// New returns a logger for checked settings.
func New(settings config.Log) *Logger {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime, format.EncodeDuration = zapcore.RFC3339NanoTimeEncoder, zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(format)
	if settings.Format == "console" {
		encoder = zapcore.NewConsoleEncoder(format)
	}
	level := zap.NewAtomicLevel()
	logger := &Logger{zap.New(zapcore.NewCore(encoder, zapcore.Lock(os.Stderr), level)), level}
	logger.Apply(settings)
	return logger
}

// Apply takes the level from checked settings.
func (l *Logger) Apply(settings config.Log) {
	if level, err := zapcore.ParseLevel(settings.Level); err == nil {
		l.level.SetLevel(level)
	}
}
