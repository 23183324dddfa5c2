//! Chooses the sampling method, and falls back to another if the BPF programs cannot be loaded.

use std::fs::File;

use safeprof_policy::controller::{ClockController, Controller};
use safeprof_policy::lease::Setting;
use safeprof_policy::method::{Forecast, Obstacle};
use safeprof_policy::{Analysis, Denial, Grant, Method as Kind};
use safeprof_protocol::fault::{During, Fault, Step};

use super::cgroup::CgroupMethod;
use super::cpu::{self, CpuMethod};
use super::method::{Method, filter_target};
use super::setup::Setup;
use super::task::TaskMethod;
use crate::cgroups;
use crate::perf::Opener;

/// The chosen sampling method, ready to be opened.
pub struct Choice<'a> {
    pub kind: Kind,
    /// Why the method `cpu` is not used, if it would otherwise have been chosen.
    pub obstacle: Option<Obstacle>,
    /// The chosen method. After `cpu`, the non-BPF method may follow, to carry other analyses'
    /// events.
    pub methods: Vec<Method<'a>>,
}

pub fn choose<'a>(
    opener: Opener<'a>,
    grant: &Grant,
    setup: &Setup,
    cgroup: Option<&File>,
) -> Result<Choice<'a>, Fault> {
    let has_analysis_events =
        !setup.event_set.entries.is_empty() || grant.analyses.has(Analysis::Calls);
    let forecast = Forecast { request: grant, costs: setup.costs(), has_analysis_events };
    let best =
        grant.method.filter(|_| grant.obstacle.is_none()).unwrap_or_else(|| Kind::auto(&forecast));

    let (mut methods, mut obstacle) = (Vec::new(), None);
    if best == Kind::Cpu {
        // The first BPF program on a host can take long to load, so restore the sysctl first.
        opener.host.release(Setting::Paranoid).during(Step::RestoreHost)?;
        let filter_target = filter_target(grant.target, cgroup);
        match grant
            .obstacle
            .map_or_else(|| cpu::load_filter(opener, filter_target, setup.sampling), Err)
        {
            Ok(filter) => {
                let cost = forecast.cost_of_clocks();
                let controller = ClockController::new(grant.budget, cost, opener.cpus.len());
                methods.push(Method::Cpu(Box::new(CpuMethod::new(
                    filter,
                    filter_target,
                    controller,
                )?)));
            }
            Err(cause) if grant.method == Some(Kind::Cpu) => {
                return Err(Denial::Method(Kind::Cpu, cause).into());
            }
            Err(cause) => obstacle = Some(cause),
        }
    }

    let kind = if methods.is_empty() { grant.target.non_bpf_method() } else { Kind::Cpu };
    if kind != Kind::Cpu || has_analysis_events {
        let samples_cpu = setup.sampling.samples_cpu && kind != Kind::Cpu;
        let cpu_hz = setup.sampling.rates.cpu_hz * u32::from(samples_cpu);
        let controller = Controller::new(grant.budget, setup.costs().sample * f64::from(cpu_hz));
        methods.push(match grant.target.non_bpf_method() {
            Kind::Task => Method::Task(Box::new(TaskMethod::new(controller))),
            Kind::Cgroup | Kind::Cpu => {
                if cgroup.is_some() {
                    cgroups::prepare_for_events(opener.host).during(Step::MakeCgroup)?;
                }
                Method::Cgroup(Box::new(CgroupMethod::new(controller)))
            }
        });
    }
    Ok(Choice { kind, obstacle, methods })
}
