// Command generate runs controller-gen on the module in the current folder. It writes the DeepCopy methods, the CRDs
// in config/crd/bases and the roles in config/rbac/role.yaml. `wasmfleet build` runs it through this line:
//
//	//go:generate go run wasmfleet.dev/sdk/controllerruntime/generate
//
// An argument replaces the generator of its name, as crd:allowDangerousTypes=true does. Any other is passed on.
//
// Unlike controller-gen alone, it leaves no CRD of a type that has gone, and no rules after the last marker has.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	sdkModule = "wasmfleet.dev/sdk/controllerruntime"
	// headerFile is where a Kubebuilder project keeps the licence that heads its generated code.
	headerFile = "hack/boilerplate.go.txt"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run(arguments []string) error {
	sdk, err := goOutput("list", "-m", "-f", "{{.Dir}}", sdkModule)
	if err != nil {
		return err
	}
	// For ./..., controller-gen would also go into other modules, such as the SDK's.
	packages, err := goOutput("list", "-e", "-find", "./...")
	if err != nil {
		return err
	}
	output, err := os.MkdirTemp("", "controller-gen")
	if err != nil {
		return err
	}
	defer os.RemoveAll(output)
	crds, roles := filepath.Join(output, "crd"), filepath.Join(output, "rbac")

	// A module file of its own keeps controller-gen's dependencies from changing the project's.
	command := []string{"tool", "-modfile", filepath.Join(sdk, "generate", "tool.mod"), "controller-gen"}
	command = append(command, withDefaults(arguments)...)
	command = append(command, fmt.Sprintf("output:crd:dir=%q", crds), fmt.Sprintf("output:rbac:dir=%q", roles))
	for path := range strings.FieldsSeq(packages) {
		command = append(command, fmt.Sprintf("paths=%q", path))
	}
	if _, err := goOutput(command...); err != nil {
		return fmt.Errorf("controller-gen left the CRDs and the roles as they were: %w", err)
	}
	if err := updateCRDs(crds, filepath.Join("config", "crd", "bases")); err != nil {
		return err
	}
	return updateRoles(roles, filepath.Join("config", "rbac"))
}

// withDefaults adds the generators that the arguments do not name.
func withDefaults(arguments []string) []string {
	nameOf := func(argument string) string {
		name, _, _ := strings.Cut(argument, ":")
		return name
	}
	object := "object"
	if _, err := os.Stat(headerFile); err == nil {
		object += fmt.Sprintf(`:headerFile=%q,year="%d"`, headerFile, time.Now().Year())
	}
	for _, generator := range []string{object, "crd", "rbac:roleName=manager-role"} {
		if !slices.ContainsFunc(arguments, func(given string) bool { return nameOf(given) == nameOf(generator) }) {
			arguments = append(arguments, generator)
		}
	}
	return arguments
}

func goOutput(arguments ...string) (string, error) {
	command := exec.Command("go", arguments...)
	command.Stderr = os.Stderr
	output, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("go %s failed: %w", arguments[0], err)
	}
	return strings.TrimSpace(string(output)), nil
}
