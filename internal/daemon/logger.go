package daemon

import (
	"io"
	"os"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/walproxy/walproxy/internal/config"
)

// NewLogger returns a logger that writes to standard error, and its level, which a reload may change.
func NewLogger(settings config.Log) (*zap.Logger, zap.AtomicLevel) {
	return newLogger(settings, os.Stderr)
}

func newLogger(settings config.Log, out io.Writer) (*zap.Logger, zap.AtomicLevel) {
	format := zap.NewProductionEncoderConfig()
	format.EncodeTime = zapcore.RFC3339NanoTimeEncoder
	format.EncodeDuration = zapcore.StringDurationEncoder
	encoder := zapcore.NewJSONEncoder(format)
	if settings.Format == "console" {
		encoder = zapcore.NewConsoleEncoder(format)
	}
	level := zap.NewAtomicLevel()
	setLevel(level, settings)
	return zap.New(zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(escaper{out})), level)), level
}

func setLevel(level zap.AtomicLevel, settings config.Log) {
	if parsed, err := zapcore.ParseLevel(settings.Level); err == nil {
		level.SetLevel(parsed)
	}
}
