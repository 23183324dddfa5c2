//! Puts interpreted frames into a native stack, in place of the interpreter's C frames.

use super::Role;

/// A native frame, with the ids that it has given, and those that stand for it if it is hidden.
pub struct Native<'a> {
    pub role: Role,
    pub ids: &'a [u32],
    pub builtin: Option<u32>,
}

/// The interpreted frames of a sample, innermost first.
#[derive(Default)]
pub struct Interpreted {
    /// What only the sample says: its function if that is known, and the `[read late]` marker.
    pub sampled: Vec<u32>,
    /// The frames of each call from C.
    pub groups: Vec<Vec<u32>>,
    /// Whether the outermost group is known to be that of the outermost entry. If not, the
    /// innermost is taken to be that of the innermost.
    pub counts_from_outside: bool,
}

/// The ids of the merged stack, innermost first.
pub fn splice(natives: &[Native], interpreted: Interpreted) -> Vec<u32> {
    let Interpreted { sampled, groups, counts_from_outside } = interpreted;
    let indexes = |is_wanted: fn(Role) -> bool| {
        Vec::from_iter((0..).zip(natives).filter(|(_, it)| is_wanted(it.role)).map(|it| it.0))
    };
    let (entries, own) = (indexes(Role::is_entry), indexes(|role| role != Role::Foreign));
    // Without symbols, nothing says where foreign frames between those of the interpreter belong.
    let unplaced = own.first().zip(own.last()).filter(|_| entries.is_empty());
    let unplaced = unplaced.map_or(0..0, |(&first, &last)| first..last + 1);
    let entries = if entries.is_empty() { vec![unplaced.start] } else { entries };

    let mut placed = vec![Vec::<u32>::new(); entries.len()];
    placed.first_mut().into_iter().for_each(|innermost| innermost.extend(&sampled));
    let (count, last) = (groups.len(), entries.len() - 1);
    for (index, group) in groups.into_iter().enumerate() {
        let entry = match counts_from_outside {
            true => (index + entries.len()).saturating_sub(count),
            false => index.min(last),
        };
        placed.get_mut(entry).into_iter().for_each(|ids| ids.extend(&group));
    }

    let (mut ids, mut placed) = (Vec::new(), entries.iter().zip(placed).peekable());
    for (index, native) in natives.iter().enumerate() {
        let is_outside = placed.peek().is_none();
        if !unplaced.contains(&index) {
            ids.extend(native.ids.iter().filter(|_| is_outside || native.role == Role::Foreign));
            ids.extend(native.builtin.filter(|_| !is_outside));
        }
        ids.extend(placed.next_if(|(at, _)| **at == index).into_iter().flat_map(|it| it.1));
    }
    ids
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a role, or `B` for a built-in function. A frame has its index for an id.
    fn spliced(
        roles: &str,
        sampled: &[u32],
        groups: &[u32],
        counts_from_outside: bool,
    ) -> Vec<u32> {
        let ids: Vec<u32> = (0..).take(roles.len()).collect();
        let native = |(letter, ids)| {
            let role = [Role::Foreign, Role::Internal, Role::Internal, Role::Entry];
            Native {
                role: role["FIBE".find(letter).unwrap()],
                ids,
                builtin: (letter == 'B').then_some(50),
            }
        };
        let natives: Vec<_> = roles.chars().zip(ids.chunks(1)).map(native).collect();
        let groups = groups.iter().map(|&id| vec![id]).collect();
        splice(&natives, Interpreted { sampled: sampled.into(), groups, counts_from_outside })
    }

    #[test]
    fn each_group_goes_where_c_has_called_it() {
        assert_eq!(spliced("FIEFBEIF", &[], &[71, 72], false), [0, 71, 3, 50, 72, 6, 7]);
        assert_eq!(spliced("FIEF", &[], &[71, 72], false), [0, 71, 72, 3], "a cut stack goes on");
        assert_eq!(spliced("EFEF", &[70, 99], &[72], true), [70, 99, 1, 72, 3], "one has returned");
        assert_eq!(spliced("FIFIF", &[], &[71, 72], false), [0, 71, 72, 4], "there are no symbols");
    }
}
