//! The most memory that this process could ever hold.
//!
//! It does not depend on what is in use at the moment, so a route that is chosen by it is the same in every call.

/// The least of the physical memory, the limits of the process's control groups, and its own limits (`ulimit`).
#[cfg(unix)]
pub fn bytes() -> f64 {
    // SAFETY: `sysconf` only reads settings. It returns -1 for one that is unknown.
    let [pages, page] = [libc::_SC_PHYS_PAGES, libc::_SC_PAGESIZE].map(|name| unsafe { libc::sysconf(name) });
    let physical = if pages > 0 && page > 0 { pages as f64 * page as f64 } else { isize::MAX as f64 };
    let own = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| {
        let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
        // SAFETY: the pointer is to a live `rlimit`, which a failed call leaves as it is.
        unsafe { libc::getrlimit(resource, &raw mut limit) };
        limit.rlim_cur as f64
    });
    own.into_iter().chain(cgroup_limit(|path| std::fs::read_to_string(path).ok())).fold(physical, f64::min)
}

/// The physical memory. Windows does not overcommit, so past a job object's limit the allocation itself fails.
#[cfg(windows)]
pub fn bytes() -> f64 {
    use windows_sys::Win32::System::SystemInformation::{GlobalMemoryStatusEx, MEMORYSTATUSEX};

    let mut status = MEMORYSTATUSEX { dwLength: size_of::<MEMORYSTATUSEX>() as u32, ..Default::default() };
    // SAFETY: the pointer is to a live structure that states its own length.
    let known = unsafe { GlobalMemoryStatusEx(&raw mut status) } != 0;
    if known { status.ullTotalPhys as f64 } else { isize::MAX as f64 }
}

/// The lowest memory limit of this process's control group and of the groups above it. `read` gives a file's text.
///
/// systemd and Slurm set the limit on a group above the process's own. A container may see the host's path to its
/// group, which is mounted at the top, so the walk goes on past folders that do not exist.
#[cfg(unix)]
fn cgroup_limit(read: impl Fn(&str) -> Option<String>) -> Option<f64> {
    let mut limits = Vec::new();
    for line in read("/proc/self/cgroup")?.lines() {
        let (mount, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            // Version 2 has one hierarchy, and version 1 has one for each set of controllers.
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, controllers, group] if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group)
            }
            _ => continue,
        };
        let folders = group.match_indices('/').map(|(end, _)| &group[..end]).chain([group]);
        // A group without a limit holds "max", which is no number.
        limits
            .extend(folders.filter_map(|folder| read(&format!("{mount}{folder}/{file}"))?.trim().parse::<u64>().ok()));
    }
    limits.into_iter().min().map(|limit| limit as f64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_system_has_a_capacity() {
        assert!((1e7..1e15).contains(&super::bytes()));
    }

    #[cfg(unix)]
    #[test]
    fn the_lowest_limit_of_any_enclosing_cgroup_counts() {
        let limit = |groups: &str, files: &[(&str, &str)]| {
            super::cgroup_limit(|path| match path.strip_prefix("/sys/fs/cgroup/") {
                Some(path) => files.iter().find(|file| file.0 == path).map(|file| format!("{}\n", file.1)),
                None => Some(groups.into()),
            })
        };
        assert_eq!(limit("0::/\n", &[("memory.max", "500")]), Some(500.0));
        assert_eq!(limit("0::/\n", &[("memory.max", "max")]), None);
        let systemd = [("a.slice/memory.max", "700"), ("a.slice/b:c.scope/memory.max", "900")];
        assert_eq!(limit("0::/a.slice/b:c.scope\n", &systemd), Some(700.0));
        assert_eq!(limit("0::/a.slice/b:c.scope\n", &systemd[1..]), Some(900.0));
        let slurm = [
            ("memory/memory.limit_in_bytes", "9223372036854771712"),
            ("memory/slurm/job_7/memory.limit_in_bytes", "300"),
            ("memory/other/memory.limit_in_bytes", "100"),
        ];
        assert_eq!(limit("5:cpu:/other\n4:memory:/slurm/job_7/step_0\n0::/\n", &slurm), Some(300.0));
        assert_eq!(limit("4:memory:/docker/3f2a\n", &[("memory/memory.limit_in_bytes", "200")]), Some(200.0));
    }
}
