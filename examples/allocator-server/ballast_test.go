package main

import (
	"runtime/debug"
	"testing"
)

func TestTheBallastGivesWayToTheOperator(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(-1))
	for _, row := range []struct {
		gogc  string
		limit int64
		want  int
	}{
		{"", 400 << 20, ballastBytes},
		{"", 200 << 20, 0},
		{"100", 400 << 20, 0},
	} {
		t.Setenv("GOGC", row.gogc)
		debug.SetMemoryLimit(row.limit)
		if got := len(newBallast()); got != row.want {
			t.Errorf("%+v: got %d bytes", row, got)
		}
	}
}
