package proxy

import (
	"errors"
	"fmt"

	"go.uber.org/zap"

	"github.com/walproxy/walproxy/buffer"
	"github.com/walproxy/walproxy/internal/disk"
)

func (s *Server) logOptions() buffer.Options {
	file := s.settings.Load()
	return buffer.Options{
		FS: s.dir, Clock: s.clock, Logger: s.logger, IO: &s.io,
		Memory: int64(file.Buffer.Memory), DirectIO: file.Buffer.DirectIO, OnFlush: s.lead.flushed,
	}
}

// openStore loads what the data directory holds, if anything.
func (s *Server) openStore() error {
	s.slots = newSlotTable(s.dir, s.clock)
	log, err := buffer.Open(s.logOptions())
	if errors.Is(err, buffer.ErrEmpty) {
		if s.settings.Load().Buffer.DirectIO {
			return disk.CheckDirect(s.dir)
		}
		return nil
	}
	if err == nil {
		if err = s.slots.load(); err != nil {
			err = errors.Join(err, log.Close())
		}
	}
	if disk.IsDamage(err) {
		return fmt.Errorf("%w; nothing was deleted: run `walproxy repair --config %s` to set the damage aside and go on", err, s.daemon.Path)
	}
	if err != nil {
		return err
	}
	var stored cluster
	if err := disk.ReadRecord(s.dir, clusterFile, &stored); err != nil {
		s.logger.Error("clients must wait until the upstream has been reached again", zap.Error(err))
	} else {
		s.cluster.Store(&stored)
	}
	s.adoptLog(log)
	return nil
}

func (s *Server) adoptLog(log *buffer.Log) {
	s.log.Store(log)
	close(s.hasLog)
}

func (s *Server) closeStore() error {
	log := s.log.Load()
	if log == nil {
		return nil
	}
	err := s.slots.save()
	if disk.IsFull(err) { // the stored positions are older, which only keeps more WAL
		s.logger.Warn("cannot store the slots' latest positions", zap.Error(err))
		err = nil
	}
	return errors.Join(err, log.Close())
}
