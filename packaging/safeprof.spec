# build-rpm builds this. The scriptlets are the Debian package's, and get dpkg's arguments.
Name: safeprof
Version: %{version}
Release: 1
Summary: A Linux profiler that is safe to run on a machine that matters
License: MIT
Requires: /usr/sbin/useradd /usr/sbin/getcap
Recommends: logrotate

%global debug_package %{nil}
%global _build_id_links none
%global scripts %{_sourcedir}/packaging/scripts

%description
It stays inside the overhead that it is given, injects nothing into the target,
leaves the host as it found it, and explains every failure.
Admins get a policy and an audit log.

%install
put() { install -Dm644 "$1" "%{buildroot}$2"; }
install -Dt %{buildroot}/usr/libexec/safeprof safeprof safeprof-supervisor safeprof-worker
install -d %{buildroot}/usr/bin
ln -s ../libexec/safeprof/safeprof %{buildroot}/usr/bin/safeprof
install -Dm644 -t %{buildroot}/usr/share/man/man1 generated/*.1.gz
put generated/completions.bash /usr/share/bash-completion/completions/safeprof
put generated/completions.zsh /usr/share/zsh/site-functions/_safeprof
put generated/completions.fish /usr/share/fish/vendor_completions.d/safeprof.fish
cd %{_sourcedir}
install -Dm644 -t %{buildroot}/etc/safeprof packaging/policy.toml packaging/agent.toml
put packaging/safeprof-agent.service /usr/lib/systemd/system/safeprof-agent.service
sed 's/root adm/root root/' packaging/logrotate | put /dev/stdin /etc/logrotate.d/safeprof
install -Dm644 -t %{buildroot}/usr/share/doc/safeprof README.md CHANGELOG.md LICENSE
install -Dm644 -t %{buildroot}/usr/share/doc/safeprof/docs docs/*

%pre
[ "$1" -gt 1 ] || exit 0
set -- upgrade
%include %{scripts}/prerm

%post
if [ "$1" = 1 ]; then set -- configure ''; else set -- configure earlier; fi
%include %{scripts}/postinst

%preun
[ "$1" = 0 ] || exit 0
set -- remove
%include %{scripts}/prerm

%files
%dir /etc/safeprof
%config(noreplace) /etc/safeprof/*.toml
%config(noreplace) /etc/logrotate.d/safeprof
/usr/bin/safeprof
/usr/libexec/safeprof
/usr/lib/systemd/system/safeprof-agent.service
/usr/share/man/man1/*
/usr/share/bash-completion/completions/safeprof
/usr/share/zsh/site-functions/_safeprof
/usr/share/fish/vendor_completions.d/safeprof.fish
%doc /usr/share/doc/safeprof
