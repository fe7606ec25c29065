package mcp

// What a parsed message takes in memory, in bytes. An object with one member is a whole group of map slots.
const (
	objectWeight = 336
	valueWeight  = 48
)

// TextWeight estimates the memory that size bytes of JSON take on their way through: once parsed and once written out.
func TextWeight(size int) int { return 2 * size }

// Weight adds the values that parsing data will make, which can take fifty times their text. It allocates nothing.
func Weight(data []byte) int {
	weight := TextWeight(len(data))
	for i, values := 0, 0; i < len(data) && values < maxServedValues; i++ {
		switch data[i] {
		case '"':
			for i++; i < len(data) && data[i] != '"'; i++ {
				if data[i] == '\\' {
					i++
				}
			}
		case '{':
			weight += objectWeight
			fallthrough
		case '[', ',':
			weight += valueWeight
			values++
		case ':':
			weight += valueWeight
		}
	}
	return weight
}
