package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/postern-proxy/postern/internal/doctor"
)

func doctorCommand(config *configFlag) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Test the config, CA, listeners, credentials, hosts and kernel",
		Long: `Test the config, CA, listeners, credentials, hosts and kernel, and say how to fix
what fails. It connects to each route's host but sends no request, and reads
each secret but prints none. With no config it tests the defaults.`,
		Args: cobra.NoArgs,
	}
	show := jsonFlag[doctor.Report](cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		path := config.file()
		if _, err := os.Lstat(path); config.named() == "" && errors.Is(err, fs.ErrNotExist) {
			path = ""
		}
		report := doctor.Examine(cmd.Context(), path)
		if err := show(report); err != nil || report.Healthy {
			return err
		}
		return exitStatus(1)
	}
	return cmd
}
