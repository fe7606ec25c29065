package main

import (
	"io"
	"os"
	"runtime"
	"runtime/pprof"
)

// profile writes a profile to path, unless that is empty.
func profile(path string, start func(io.Writer) (finish func(), err error)) (stop func(), err error) {
	if path == "" {
		return func() {}, nil
	}
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	finish, err := start(file)
	return func() { finish(); _ = file.Close() }, err
}

func startCPUProfile(w io.Writer) (finish func(), err error) {
	return pprof.StopCPUProfile, pprof.StartCPUProfile(w)
}

func startMutexProfile(w io.Writer) (finish func(), err error) {
	runtime.SetMutexProfileFraction(1)
	return func() { _ = pprof.Lookup("mutex").WriteTo(w, 0) }, nil
}
