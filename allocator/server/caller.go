package server

// caller is who sent a request, and the headers that came with it.
type caller struct {
	client string
	header headers
	all    map[string][]string
}

func headerBytes(all map[string][]string) int {
	size := 0
	for name, values := range all {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// headers returns the values of a request header. It is a propagation.TextMapCarrier to extract from.
type headers func(name string) []string

func (h headers) Get(name string) string {
	if values := h(name); len(values) > 0 {
		return values[0]
	}
	return ""
}

func (h headers) Values(name string) []string { return h(name) }
func (headers) Set(_, _ string)               {}
func (headers) Keys() []string                { return nil }
