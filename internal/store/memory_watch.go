package store

import "context"

// backlog is how far a Watcher may fall behind before it starts again from the whole shelf.
const backlog = 1024

type change struct {
	id    string
	value []byte
}

// feed carries changes to one Watcher, so that a slow one holds up no write.
type feed struct{ changes chan change }

// Watch implements Store.
func (m *Memory) Watch(ctx context.Context, shelf Shelf, w Watcher) {
	for ctx.Err() == nil {
		f, all := m.subscribe(shelf)
		stop := context.AfterFunc(ctx, func() {
			m.mu.Lock()
			defer m.mu.Unlock()
			m.unsubscribe(f)
		})
		w.Reset(all)
		for c := range f.changes {
			w.Change(c.id, c.value)
		}
		stop()
	}
}

func (m *Memory) subscribe(shelf Shelf) (*feed, Entries) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.feeds == nil {
		m.feeds = map[*feed]Shelf{}
	}
	f := &feed{make(chan change, backlog)}
	m.feeds[f] = shelf
	return f, m.shelves[shelf].live()
}

func (m *Memory) unsubscribe(f *feed) {
	if _, open := m.feeds[f]; open {
		delete(m.feeds, f)
		close(f.changes)
	}
}

func (m *Memory) announce(shelf Shelf, c change) {
	for f, watched := range m.feeds {
		if watched != shelf {
			continue
		}
		select {
		case f.changes <- c:
		default:
			m.unsubscribe(f)
		}
	}
}
