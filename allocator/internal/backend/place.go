package backend

import "cmp"

// Place is where a game server is, in words that outlast a change of policies
// and that another router understands.
type Place struct {
	PolicyNamespace string
	Policy          string
	Cluster         string
	// Endpoint is the source in the reply: host:port, or "local".
	Endpoint string
	// Namespace is that of the game server.
	Namespace string
}

// Area is one namespace of one cluster. It is equal in every process that has the same policies.
type Area struct {
	// Cluster is a hash of the cluster's name and endpoints, since policies in
	// different namespaces may give one name to different clusters.
	Cluster uint64
	// Namespace is that of the game servers.
	Namespace string
}

// Demand is what calls have in common when the same servers would do for them.
type Demand struct {
	Area
	// Selectors is the Request's SelectorsHash.
	Selectors uint64
}

// Compare orders demands in the same way everywhere.
func (d Demand) Compare(other Demand) int {
	return cmp.Or(cmp.Compare(d.Cluster, other.Cluster), cmp.Compare(d.Namespace, other.Namespace), cmp.Compare(d.Selectors, other.Selectors))
}
