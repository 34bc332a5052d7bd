package wire

import (
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// MaxLatencySteps bounds the steps of one call, and MaxPreferences its regions.
const MaxLatencySteps = 8

// Latency is allocator.Latency, with the players' pings reduced to what decides.
type Latency struct {
	Label string
	// Worst is the worst-off player's ping to each region that all can reach.
	Worst map[string]time.Duration
	Steps []LatencyStep
}

// LatencyStep converts to allocator.LatencyStep.
type LatencyStep struct{ Limit, For time.Duration }

// WorstPings leaves out a region that a player has no ping to, or a negative
// one. A player with no pings at all has no say.
func WorstPings(players []map[string]time.Duration) map[string]time.Duration {
	var worst map[string]time.Duration
	for _, pings := range players {
		if len(pings) == 0 {
			continue
		}
		if worst == nil {
			worst = maps.Clone(pings)
		}
		for region, others := range worst {
			if ping, ok := pings[region]; ok && ping >= 0 {
				worst[region] = max(others, ping)
			} else {
				delete(worst, region)
			}
		}
	}
	return worst
}

func (l *Latency) validate() error {
	if len(l.Steps) == 0 || len(l.Steps) > MaxLatencySteps {
		return fmt.Errorf("it has %d latency steps, and must have from 1 to %d", len(l.Steps), MaxLatencySteps)
	}
	if len(l.Worst) > MaxPreferences {
		return fmt.Errorf("it has pings to %d regions, and the limit is %d", len(l.Worst), MaxPreferences)
	}
	var previous time.Duration
	for i, step := range l.Steps {
		if step.Limit <= previous || step.For < 0 {
			return fmt.Errorf("latency step %d is %v for %v; each limit must be above the one before, and no time negative",
				i+1, step.Limit, step.For)
		}
		previous = step.Limit
	}
	return nil
}

// Regions returns, for each step, the regions that it is the first to allow.
func (l *Latency) Regions() [][]string {
	regions := make([][]string, len(l.Steps))
	for _, region := range slices.Sorted(maps.Keys(l.Worst)) {
		if i := slices.IndexFunc(l.Steps, func(step LatencyStep) bool { return l.Worst[region] <= step.Limit }); i >= 0 {
			regions[i] = append(regions[i], region)
		}
	}
	return regions
}

// StepAfter returns the index of the step that holds once a call has waited that
// long, and how long it holds from then on. That is 0 for the last.
func (l *Latency) StepAfter(waited time.Duration) (step int, left time.Duration) {
	for i, s := range l.Steps[:len(l.Steps)-1] {
		if waited < s.For {
			return i, s.For - waited
		}
		waited -= s.For
	}
	return len(l.Steps) - 1, 0
}

// ParseLatency reads the values of LatencyHeader and PingsHeader. It returns nil if both are empty.
func ParseLatency(steps, pings string) (*Latency, error) {
	if steps == "" && pings == "" {
		return nil, nil
	}
	if steps == "" {
		return nil, fmt.Errorf("header %s needs the header %s, such as region=50ms/10s,100ms", PingsHeader, LatencyHeader)
	}
	l, err := parseSteps(steps)
	if err != nil {
		return nil, fmt.Errorf("header %s: %w", LatencyHeader, err)
	}
	var players []map[string]time.Duration
	for text := range strings.SplitSeq(pings, ";") {
		player, err := parsePings(text)
		if err != nil {
			return nil, fmt.Errorf("header %s: %w", PingsHeader, err)
		}
		players = append(players, player)
	}
	l.Worst = WorstPings(players)
	return l, nil
}

func parseSteps(text string) (*Latency, error) {
	label, steps, err := ParsePreference(text)
	if err != nil {
		return nil, err
	}
	l := &Latency{Label: label}
	for i, step := range steps {
		limitText, holdText, timed := strings.Cut(step, "/")
		if !timed && i < len(steps)-1 {
			return nil, fmt.Errorf("%.40q does not say how long it holds; write 50ms/10s,100ms", step)
		}
		if !timed {
			holdText = "0"
		}
		limit, limitErr := parseDuration(limitText)
		hold, holdErr := parseDuration(holdText)
		if err := errors.Join(limitErr, holdErr); err != nil {
			return nil, err
		}
		l.Steps = append(l.Steps, LatencyStep{Limit: limit, For: hold})
	}
	return l, nil
}

func parsePings(text string) (map[string]time.Duration, error) {
	pings := map[string]time.Duration{}
	for pair := range strings.SplitSeq(text, ",") {
		if strings.TrimSpace(pair) == "" {
			continue
		}
		escaped, value, found := strings.Cut(pair, "=")
		region, err := url.PathUnescape(strings.TrimSpace(escaped))
		if !found || err != nil {
			return nil, fmt.Errorf("%.40q is not region=ping, such as eu=20ms", pair)
		}
		if _, twice := pings[region]; twice {
			return nil, fmt.Errorf("one player has two pings to %.40q; put a semicolon between players", region)
		}
		pings[region], err = parseDuration(value)
		if err != nil {
			return nil, err
		}
	}
	return pings, nil
}

func parseDuration(text string) (time.Duration, error) {
	d, err := time.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a time with its unit, such as 50ms or 30s", text)
	}
	return d, nil
}

// formatDuration is ASCII, as a header must be, which Duration.String is not.
func formatDuration(d time.Duration) string {
	if d%time.Millisecond != 0 {
		return strconv.FormatInt(int64(d), 10) + "ns"
	}
	return strconv.FormatInt(d.Milliseconds(), 10) + "ms"
}

func (l *Latency) headers() []string {
	var steps, pings []string
	for _, step := range l.Steps {
		steps = append(steps, formatDuration(step.Limit)+"/"+formatDuration(step.For))
	}
	for _, region := range slices.Sorted(maps.Keys(l.Worst)) {
		pings = append(pings, escape(region)+"="+formatDuration(l.Worst[region]))
	}
	return []string{LatencyHeader, escape(l.Label) + "=" + strings.Join(steps, ","), PingsHeader, strings.Join(pings, ",")}
}

// DescribeWorst lists each region's worst ping, as in "eu=20ms,us=90ms".
func (l *Latency) DescribeWorst() string {
	var pings []string
	for _, region := range slices.Sorted(maps.Keys(l.Worst)) {
		pings = append(pings, fmt.Sprintf("%s=%v", region, l.Worst[region]))
	}
	return strings.Join(pings, ",")
}
