package benchkit

func ExampleSamples() {
	speeds := Samples{110, 80, 100}
	Heading("Catching up", "from", "MB/s", "spread")
	Row("disk | %.0f | %s", speeds.Median(), speeds.Spread())
	// Output:
	// Catching up
	//
	// | from | MB/s | spread |
	// |-|-|-|
	// | disk | 100 | 30% |
}
