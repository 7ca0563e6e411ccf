package sdk

import "encoding/json"

// The points that the host opens.
const (
	// PointAdmission is the API server's admission. The object is the one admitted, and the context an [Admission].
	PointAdmission = "admission"
	// PointWrite comes before any module's write. The object is an [Operation], which cannot be changed, and the
	// context a [Writer].
	PointWrite = "write"
)

// Admission is the API server's AdmissionRequest.
type Admission struct {
	// Operation is CREATE, UPDATE, DELETE or CONNECT.
	Operation   string        `json:"operation"`
	Resource    GroupResource `json:"resource"`
	SubResource string        `json:"subResource"`
	// Namespace is empty for a cluster-scoped object, except that a Namespace has its own name here.
	Namespace string `json:"namespace"`
	// Name is empty while it has yet to be generated.
	Name     string   `json:"name"`
	UserInfo UserInfo `json:"userInfo"`
	// OldObject is null, or empty, for a creation.
	OldObject json.RawMessage `json:"oldObject"`
	DryRun    bool            `json:"dryRun"`
}

// GroupResource is a resource as RBAC names it.
type GroupResource struct {
	Group    string `json:"group"`
	Resource string `json:"resource"`
}

// UserInfo is who asks.
type UserInfo struct {
	Username string              `json:"username"`
	UID      string              `json:"uid"`
	Groups   []string            `json:"groups"`
	Extra    map[string][]string `json:"extra"`
}

// Operation is a write that a module is about to send.
type Operation struct {
	// Verb is create, update, patch or delete.
	Verb string `json:"verb"`
	// Change is create, replace, apply, mergePatch, strategicPatch, jsonPatch or delete.
	Change string `json:"change"`
	// Cluster and Connection are as in a [Permission].
	Cluster     string `json:"cluster"`
	Connection  string `json:"connection"`
	APIVersion  string `json:"apiVersion"`
	Kind        string `json:"kind"`
	Resource    string `json:"resource"`
	Subresource string `json:"subresource"`
	Namespace   string `json:"namespace"`
	Name        string `json:"name"`
	DryRun      bool   `json:"dryRun"`
	// Body is the object, the patch, or the DeleteOptions.
	Body json.RawMessage `json:"body"`
}

// Writer is the reconcile that writes, and its key.
type Writer struct {
	Module     string `json:"module"`
	Controller string `json:"controller"`
	Namespace  string `json:"namespace"`
	Name       string `json:"name"`
}
