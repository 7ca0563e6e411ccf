//go:build !wasip1

package host

import "log"

func Get(Query, string) (string, error)                  { return "", ErrNoHost }
func List(Query, string) ([]string, error)               { return nil, ErrNoHost }
func Discover(Cluster) (Discovery, error)                { return Discovery{}, ErrNoHost }
func Resolve(Cluster, Kind) (Resource, error)            { return Resource{}, ErrNoHost }
func Probe(Cluster, string, uint32) (int, string, error) { return 0, "", ErrNoHost }
func Attached(string) ([]Policy, error)                  { return nil, ErrNoHost }
func Consult(_, _, _ string) (string, error)             { return "", ErrNoHost }

func Submit(operations []Operation) []Written {
	answers := make([]Written, len(operations))
	for i := range answers {
		answers[i].Err = ErrNoHost
	}
	return answers
}

// These two have no error to return, and the host too drops with a line in the log.

func Event(_ Cluster, _ string, _ bool, reason, _ string) {
	log.Printf("dropped the Event %s: %v", reason, ErrNoHost)
}

func Measure(metric string, _ []string, _ float64) {
	log.Printf("dropped a value of %s: %v", metric, ErrNoHost)
}
