package doctor

import (
	"context"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"

	"github.com/postern-proxy/postern/certs"
	"github.com/postern-proxy/postern/internal/service"
	"github.com/postern-proxy/postern/rules"
	"github.com/postern-proxy/postern/vaultcreds"
)

// checkCA makes a first CA only in a scratch folder: one left by `sudo postern doctor` would lock the service's user out.
func checkCA(settings rules.Settings) Finding {
	if settings.StateDir == "" {
		return failed("there is no folder to keep state in", "set state_dir, HOME or XDG_STATE_HOME")
	}
	fix := "give state_dir a folder that this user can write, and any files under ca that this user can read"
	inVault := settings.CA.VaultMount != ""
	if inVault {
		fix = "check ca.vault.path and state_dir, and give the login what `postern vault policy` prints"
	}
	reader, err := vaultcreds.New(vaultcreds.Options{Vault: settings.Vault, UseVault: inVault})
	if err != nil {
		return failed(err.Error(), "correct the config's vault keys, or the VAULT_ variables")
	}
	defer reader.Close()
	options := service.CAOptions(settings, reader)
	public := filepath.Join(settings.StateDir, "ca.pem")
	detail := "sandboxes must trust " + public
	if missing(public) && missing(filepath.Join(settings.StateDir, "ca")) {
		parent := settings.StateDir
		for missing(parent) && parent != filepath.Dir(parent) {
			parent = filepath.Dir(parent)
		}
		scratch, err := os.MkdirTemp(parent, ".postern-doctor-")
		if err != nil {
			return failed(err.Error(), fix)
		}
		defer os.RemoveAll(scratch)
		options.Dir, detail = scratch, "the first start will write "+public
	}
	authority, err := certs.Open(options)
	if err != nil {
		return failed(err.Error(), fix)
	}
	authority.Close()
	return passed(detail)
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// listenerChecks binds one address at a time, and then all together, which finds two keys that clash.
func listenerChecks(listen rules.Listen) (checks []check) {
	free := true
	try := func(key string, address netip.AddrPort, alone rules.Listen) {
		if address.IsValid() {
			finding := checkListener(address, alone)
			free = free && finding.Status == OK
			checks = append(checks, known("listen."+key, finding))
		}
	}
	try("proxy", listen.Proxy, rules.Listen{Proxy: listen.Proxy})
	for _, address := range listen.Transparent {
		try("transparent", address, rules.Listen{Transparent: []netip.AddrPort{address}})
	}
	try("dns", listen.DNS, rules.Listen{DNS: listen.DNS})
	try("metrics", listen.Metrics, rules.Listen{Metrics: listen.Metrics})
	try("admin", listen.Admin, rules.Listen{Admin: listen.Admin})
	if err := bind(listen); free && err != nil {
		checks = append(checks, known("listen", failed(err.Error(), "give each listener a port of its own")))
	}
	return checks
}

func bind(listen rules.Listen) error {
	listeners, err := service.Listen(listen)
	if err == nil {
		listeners.Close()
	}
	return err
}

func checkListener(address netip.AddrPort, alone rules.Listen) Finding {
	switch err := bind(alone); {
	case err == nil:
		return passed(address.String() + " is free")
	case errors.Is(err, syscall.EADDRINUSE):
		return warned(address.String()+" is already served", "unless that is Postern, stop that program or choose another port")
	case errors.Is(err, fs.ErrPermission):
		return failed(err.Error(), "choose a port above 1023, or grant CAP_NET_BIND_SERVICE")
	default:
		return failed(err.Error(), "choose an address that this machine has")
	}
}

func kernelChecks(listen rules.Listen) []check {
	if runtime.GOOS != "linux" {
		return []check{known("kernel", skipped("`postern run` and `postern capture` need Linux"))}
	}
	gateway := len(listen.Transparent) > 0
	return []check{
		{"jail", func(ctx context.Context) Finding { return checkJail(ctx, gateway) }},
		known("nft", checkNFT(gateway)),
	}
}

// checkNFT never fails, because a gateway can also be reached by DNS steering.
func checkNFT(gateway bool) Finding {
	path, err := exec.LookPath("nft")
	switch {
	case err == nil:
		return passed("`postern capture` can use " + path)
	case gateway:
		return warned("nft is not on PATH, so `postern capture apply` will fail", "install nftables, or add /usr/sbin to PATH")
	default:
		return skipped("nft is not on PATH; only `postern capture` needs it")
	}
}
