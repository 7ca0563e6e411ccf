package main

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

const (
	// generatedMark is the annotation that controller-gen puts on a CRD.
	generatedMark = "controller-gen.kubebuilder.io/version"
	roleFile      = "role.yaml"
	noRoles       = "# The project has no +kubebuilder:rbac markers.\n"
)

// updateCRDs makes the generated CRDs in the folder to be those in the folder from. Other files stay.
func updateCRDs(from, to string) error {
	fresh, err := readFolder(from)
	if err != nil {
		return err
	}
	old, err := readFolder(to)
	if err != nil {
		return err
	}
	for name, content := range fresh {
		if err := writeIfChanged(filepath.Join(to, name), content); err != nil {
			return err
		}
	}
	for name, content := range old {
		if _, isFresh := fresh[name]; isFresh || !bytes.Contains(content, []byte(generatedMark)) {
			continue
		}
		if err := os.Remove(filepath.Join(to, name)); err != nil {
			return err
		}
		fmt.Fprintf(os.Stderr, "Removed %s, since no type defines it\n", filepath.Join(to, name))
	}
	return nil
}

// updateRoles empties the file if controller-gen wrote none, since go:embed needs it to exist.
func updateRoles(from, to string) error {
	fresh, err := readFolder(from)
	if err != nil {
		return err
	}
	if len(fresh) == 0 {
		fresh[roleFile] = []byte(noRoles)
	}
	for name, content := range fresh {
		if err := writeIfChanged(filepath.Join(to, name), content); err != nil {
			return err
		}
	}
	return nil
}

// readFolder returns the files' contents by name. A missing folder has none.
func readFolder(folder string) (map[string][]byte, error) {
	files := map[string][]byte{}
	entries, err := os.ReadDir(folder)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if entry.IsDir() {
			continue
		}
		if files[entry.Name()], err = os.ReadFile(filepath.Join(folder, entry.Name())); err != nil {
			return nil, err
		}
	}
	return files, nil
}

// writeIfChanged keeps the time of an unchanged file, since a new one would start another build under --watch.
func writeIfChanged(path string, content []byte) error {
	if old, err := os.ReadFile(path); err == nil && bytes.Equal(old, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o666)
}
