package store

// BeforeCommit has fn run in each transaction, where its sync would be.
func (s *Store) BeforeCommit(fn func()) { s.beforeCommit = fn }

// Waiting counts the writes that are queued.
func (s *Store) Waiting() (n int) {
	s.queue.mu.Lock()
	defer s.queue.mu.Unlock()
	for _, writes := range s.queue.byTenant {
		n += len(writes)
	}
	return n
}
