package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

type versionInfo struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (v versionInfo) String() string {
	return fmt.Sprintf("postern %s (%s, %s)\n", v.Version, v.Go, v.Platform)
}

func version() string {
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" && build.Main.Version != "(devel)" {
		return build.Main.Version
	}
	return "devel"
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Args: cobra.NoArgs}
	show := jsonFlag[versionInfo](cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		return show(versionInfo{version(), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH})
	}
	return cmd
}
