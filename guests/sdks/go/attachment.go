package sdk

// Attachment is where a policy wants to be asked.
type Attachment struct {
	Point string `json:"point"`
	// Order is from 0 to 999, and lower comes first. The default is 100.
	Order *int `json:"order,omitempty"`
	// FailurePolicy is Fail, the default, or Ignore to let an object go on when there is no verdict.
	FailurePolicy string `json:"failurePolicy,omitempty"`
	// Monitor only reports what the policy would do.
	Monitor bool `json:"monitor,omitempty"`
	// TimeoutSeconds is from 1 to 30. The default is 5.
	TimeoutSeconds int     `json:"timeoutSeconds,omitempty"`
	Match          Match   `json:"match,omitzero"`
	Webhook        Webhook `json:"webhook,omitzero"`
}

type attachment struct {
	Name string `json:"name"`
	Attachment
}

// Match narrows what a policy is asked about.
type Match struct {
	// Rules are required at admission.
	Rules      []Rule   `json:"rules,omitempty"`
	Namespaces []string `json:"namespaces,omitempty"`
	// Modules are those that write or ask, at any point but admission.
	Modules           []string      `json:"modules,omitempty"`
	NamespaceSelector LabelSelector `json:"namespaceSelector,omitzero"`
	ObjectSelector    LabelSelector `json:"objectSelector,omitzero"`
}

// Rule is for these verbs on these resources, at admission and at write.
type Rule struct {
	APIGroups []string `json:"apiGroups"`
	Resources []string `json:"resources"`
	Verbs     []string `json:"verbs"`
}

// LabelSelector is Kubernetes' own.
type LabelSelector struct {
	MatchLabels      map[string]string  `json:"matchLabels,omitempty"`
	MatchExpressions []LabelRequirement `json:"matchExpressions,omitempty"`
}

// LabelRequirement has the operator In, NotIn, Exists or DoesNotExist.
type LabelRequirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// Webhook has the settings for admission.
type Webhook struct {
	// Mutating lets the policy change the object.
	Mutating bool `json:"mutating,omitempty"`
	// IncludeHost also asks about Modules and the host's namespace, where a faulty policy can block its own repair.
	IncludeHost bool `json:"includeHost,omitempty"`
	// Name is the webhook's. Configuration is the name of the webhook configuration, and Labels are for that.
	Name          string            `json:"name,omitempty"`
	Configuration string            `json:"configuration,omitempty"`
	Labels        map[string]string `json:"labels,omitempty"`
}
