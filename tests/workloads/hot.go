// Spends most of a second in hot, which has no frame, under middle and outer.
package main

import "time"

//go:noinline
func hot(value uint64) uint64 {
	for step := 0; step < 100000; step++ {
		value = value*31 + value>>7
	}
	return value
}

// The compiler inlines this one.
func middle(value uint64) uint64 {
	return hot(value) + 1 // The line that tests look for.
}

//go:noinline
func outer(done chan uint64) {
	value := uint64(1)
	for end := time.Now().Add(time.Second); time.Now().Before(end); {
		value = middle(value)
	}
	done <- value
}

func main() {
	done := make(chan uint64)
	go outer(done)
	<-done
}
