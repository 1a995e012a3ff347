//! The words of the public pages, and of the notices to members and posters.

use pepsi_pipeline::Catalogue;

pub const WORDS: Catalogue = Catalogue(&[
    // Pages
    ["Posts", "Beiträge", "Mensajes", "Messages"],
    ["Commands", "Befehle", "Órdenes", "Commandes"],
    ["Owners", "Verantwortliche", "Responsables", "Responsables"],
    ["List", "Liste", "Lista", "Liste"],
    ["About {name}", "Über {name}", "Acerca de {name}", "À propos de {name}"],
    [
        "Join this mailing list",
        "Dieser Mailingliste beitreten",
        "Unirse a esta lista de correo",
        "S’inscrire à cette liste",
    ],
    [
        "Your e-mail address",
        "Ihre E-Mail-Adresse",
        "Su dirección de correo",
        "Votre adresse e-mail",
    ],
    [
        "Your name (optional)",
        "Ihr Name (freiwillig)",
        "Su nombre (opcional)",
        "Votre nom (facultatif)",
    ],
    [
        "Send me the posts together, in a digest",
        "Beiträge gesammelt erhalten",
        "Recibir los mensajes juntos, en un resumen",
        "Recevoir les messages groupés",
    ],
    ["Join", "Beitreten", "Unirse", "S’inscrire"],
    [
        "You will be asked to confirm by mail.",
        "Sie werden per E-Mail um Bestätigung gebeten.",
        "Se le pedirá que lo confirme por correo.",
        "Une confirmation vous sera demandée par e-mail.",
    ],
    [
        "Then an owner decides.",
        "Danach entscheiden die Verantwortlichen.",
        "Después decide un responsable.",
        "Un responsable décidera ensuite.",
    ],
    [
        "Only its owners add members to this list.",
        "Nur die Verantwortlichen nehmen Mitglieder auf.",
        "Solo los responsables añaden miembros a esta lista.",
        "Seuls ses responsables ajoutent des membres à cette liste.",
    ],
    [
        "Already a member? Get your link to pause or leave",
        "Schon Mitglied? Link zum Pausieren oder Austreten anfordern",
        "¿Ya es miembro? Obtenga su enlace para pausar o darse de baja",
        "Déjà membre ? Obtenez votre lien pour suspendre ou quitter",
    ],
    [
        "That address cannot join. Write yours like ann@example.org.",
        "Diese Adresse kann nicht beitreten. Schreiben Sie Ihre wie ann@example.org.",
        "Esa dirección no puede unirse. Escriba la suya como ann@example.org.",
        "Cette adresse ne peut pas s’inscrire. Écrivez la vôtre comme ann@example.org.",
    ],
    [
        "Write your address like ann@example.org.",
        "Schreiben Sie Ihre Adresse wie ann@example.org.",
        "Escriba su dirección como ann@example.org.",
        "Écrivez votre adresse comme ann@example.org.",
    ],
    ["Check your mail", "Sehen Sie in Ihr Postfach", "Revise su correo", "Consultez vos e-mails"],
    [
        "Look for a message to {address}, which tells you how to go on. Nothing changes until \
         you confirm. If you have asked before, use the earlier message.",
        "Eine Nachricht an {address} sagt Ihnen, wie es weitergeht. Bis Sie bestätigen, ändert \
         sich nichts. Wenn Sie schon einmal gefragt haben, nehmen Sie die frühere Nachricht.",
        "Un mensaje a {address} le dirá cómo seguir. Nada cambia hasta que confirme. Si ya lo \
         pidió antes, use el mensaje anterior.",
        "Un message à {address} vous dira comment continuer. Rien ne change avant votre \
         confirmation. Si vous avez déjà demandé, utilisez le message précédent.",
    ],
    ["Please confirm", "Bitte bestätigen", "Confirme, por favor", "Veuillez confirmer"],
    [
        "Do you, {address}, want to {wish}?",
        "Möchten Sie, {address}, {wish}?",
        "¿Quiere usted, {address}, {wish}?",
        "Demande pour {address} : {wish}. Est-ce bien la vôtre ?",
    ],
    ["Yes, confirm", "Ja, bestätigen", "Sí, confirmar", "Oui, confirmer"],
    [
        "If not, close this page, and nothing will change.",
        "Wenn nicht, schließen Sie diese Seite. Dann ändert sich nichts.",
        "Si no, cierre esta página y nada cambiará.",
        "Sinon, fermez cette page et rien ne changera.",
    ],
    ["Confirmed", "Bestätigt", "Confirmado", "Confirmé"],
    [
        "You have confirmed this already. There is nothing more to do.",
        "Das haben Sie schon bestätigt. Es ist nichts weiter zu tun.",
        "Ya lo ha confirmado. No hay nada más que hacer.",
        "Vous avez déjà confirmé. Il n’y a plus rien à faire.",
    ],
    [
        "{address} becomes a member once an owner approves.",
        "{address} wird Mitglied, sobald die Verantwortlichen zustimmen.",
        "{address} será miembro cuando un responsable lo apruebe.",
        "{address} sera membre dès qu’un responsable aura accepté.",
    ],
    [
        "{address} is now a member.",
        "{address} ist jetzt Mitglied.",
        "{address} ya es miembro.",
        "{address} est maintenant membre.",
    ],
    [
        "{address} has left the list.",
        "{address} hat die Liste verlassen.",
        "{address} ha dejado la lista.",
        "{address} a quitté la liste.",
    ],
    [
        "{address} has the delivery that you asked for.",
        "{address} hat die gewünschte Zustellung.",
        "{address} tiene la entrega que pidió.",
        "{address} a le mode de réception demandé.",
    ],
    [
        "This link no longer works",
        "Dieser Link gilt nicht mehr",
        "Este enlace ya no funciona",
        "Ce lien ne fonctionne plus",
    ],
    [
        "This link has expired, was used already, or is incomplete.",
        "Dieser Link ist abgelaufen, schon benutzt oder unvollständig.",
        "Este enlace ha caducado, ya se usó o está incompleto.",
        "Ce lien a expiré, a déjà servi ou est incomplet.",
    ],
    [
        "This list cannot take your request here. Write to its owners.",
        "Die Liste kann Ihre Anfrage hier nicht annehmen. Schreiben Sie den Verantwortlichen.",
        "La lista no puede aceptar aquí su solicitud. Escriba a sus responsables.",
        "La liste ne peut pas prendre votre demande ici. Écrivez à ses responsables.",
    ],
    [
        "The form was not understood. Nothing has changed.",
        "Das Formular wurde nicht verstanden. Nichts hat sich geändert.",
        "No se ha entendido el formulario. Nada ha cambiado.",
        "Le formulaire n’a pas été compris. Rien n’a changé.",
    ],
    ["Get your link", "Ihren Link anfordern", "Obtenga su enlace", "Obtenir votre lien"],
    [
        "Each member of {list} has a page on which they can pause or leave. We mail you its \
         link.",
        "Jedes Mitglied von {list} hat eine Seite zum Pausieren oder Austreten. Wir senden \
         Ihnen den Link.",
        "Cada miembro de {list} tiene una página para pausar o darse de baja. Le enviamos el \
         enlace.",
        "Chaque membre de {list} a une page pour suspendre ou quitter. Nous vous en envoyons \
         le lien.",
    ],
    [
        "The archive of {list} is for its members. We mail you your link to it.",
        "Das Archiv von {list} ist für Mitglieder. Wir senden Ihnen Ihren Link dorthin.",
        "El archivo de {list} es para sus miembros. Le enviamos su enlace.",
        "Les archives de {list} sont réservées aux membres. Nous vous envoyons votre lien.",
    ],
    ["Send me my link", "Link senden", "Enviarme mi enlace", "M’envoyer mon lien"],
    [
        "If {address} is a member, the link is on its way there. If you have asked before, use \
         the earlier message: its link still works.",
        "Wenn {address} Mitglied ist, ist der Link dorthin unterwegs. Wenn Sie schon einmal \
         gefragt haben, nehmen Sie die frühere Nachricht: Ihr Link gilt weiter.",
        "Si {address} es miembro, el enlace va de camino. Si ya lo pidió antes, use el mensaje \
         anterior: su enlace sigue valiendo.",
        "Si {address} est membre, le lien est en route. Si vous avez déjà demandé, utilisez le \
         message précédent : son lien reste valable.",
    ],
    ["Your membership", "Ihre Mitgliedschaft", "Su suscripción", "Votre inscription"],
    [
        "{address} is a member of {list}.",
        "{address} ist Mitglied von {list}.",
        "{address} es miembro de {list}.",
        "{address} est membre de {list}.",
    ],
    ["Saved.", "Gespeichert.", "Guardado.", "Enregistré."],
    [
        "Posts that were collected already still come in a digest.",
        "Schon gesammelte Beiträge kommen noch in einer Sammelmail.",
        "Los mensajes ya reunidos llegarán aún en un resumen.",
        "Les messages déjà rassemblés arriveront encore groupés.",
    ],
    [
        "Choose a delivery to start again.",
        "Wählen Sie eine Zustellung, um wieder zu beginnen.",
        "Elija una entrega para volver a empezar.",
        "Choisissez un mode de réception pour reprendre.",
    ],
    ["Delivery", "Zustellung", "Entrega", "Réception"],
    [
        "Each post, as it arrives",
        "Jeden Beitrag sofort",
        "Cada mensaje, según llega",
        "Chaque message, dès son arrivée",
    ],
    [
        "The posts together, in a digest",
        "Die Beiträge gesammelt",
        "Los mensajes juntos, en un resumen",
        "Les messages groupés",
    ],
    ["Nothing for now", "Vorerst nichts", "Nada por ahora", "Rien pour le moment"],
    ["Save", "Speichern", "Guardar", "Enregistrer"],
    ["Leave the list…", "Die Liste verlassen …", "Dejar la lista…", "Quitter la liste…"],
    [
        "You will get no more mail from this list.",
        "Sie erhalten dann keine E-Mails mehr von dieser Liste.",
        "No recibirá más correo de esta lista.",
        "Vous ne recevrez plus d’e-mails de cette liste.",
    ],
    [
        "Yes, leave the list",
        "Ja, die Liste verlassen",
        "Sí, dejar la lista",
        "Oui, quitter la liste",
    ],
    ["You have left", "Sie sind ausgetreten", "Se ha dado de baja", "Vous avez quitté la liste"],
    [
        "You are no longer a member of this list.",
        "Sie sind nicht mehr Mitglied dieser Liste.",
        "Ya no es miembro de esta lista.",
        "Vous n’êtes plus membre de cette liste.",
    ],
    [
        "Post waiting for approval",
        "Beitrag wartet auf Freigabe",
        "Mensaje pendiente de aprobación",
        "Message en attente d’approbation",
    ],
    ["Request to join", "Beitrittswunsch", "Solicitud de alta", "Demande d’inscription"],
    [
        "(confirmed by mail)",
        "(per E-Mail bestätigt)",
        "(confirmado por correo)",
        "(confirmé par e-mail)",
    ],
    ["Reason", "Grund", "Motivo", "Motif"],
    ["Expires", "Verfällt", "Caduca", "Expire"],
    ["Approve", "Freigeben", "Aprobar", "Approuver"],
    [
        "Make them a member",
        "Als Mitglied aufnehmen",
        "Aceptar como miembro",
        "Accepter comme membre",
    ],
    ["Refuse…", "Ablehnen …", "Rechazar…", "Refuser…"],
    [
        "Tell the sender why (optional)",
        "Begründung für den Absender (freiwillig)",
        "Motivo para el remitente (opcional)",
        "Motif pour l’expéditeur (facultatif)",
    ],
    ["Reject", "Ablehnen", "Rechazar", "Rejeter"],
    [
        "Discard without a word",
        "Ohne Nachricht verwerfen",
        "Descartar sin avisar",
        "Supprimer sans prévenir",
    ],
    ["Decided", "Entschieden", "Decidido", "Décidé"],
    ["Decided before", "Schon entschieden", "Ya estaba decidido", "Déjà décidé"],
    [
        "The post from {address} was {decision}.",
        "Der Beitrag von {address} wurde {decision}.",
        "El mensaje de {address}: {decision}.",
        "Le message de {address} : {decision}.",
    ],
    [
        "The request from {address} was {decision}.",
        "Der Beitrittswunsch von {address} wurde {decision}.",
        "La solicitud de {address}: {decision}.",
        "La demande de {address} : {decision}.",
    ],
    ["Decided by {who}.", "Entschieden von {who}.", "Decidido por {who}.", "Décidé par {who}."],
    [
        "a moderator on the web",
        "einem Moderator im Web",
        "un moderador en la web",
        "un modérateur sur le web",
    ],
    [
        "an owner on the web",
        "einem Verantwortlichen im Web",
        "un responsable en la web",
        "un responsable sur le web",
    ],
    ["approved", "angenommen", "se aprobó", "approbation"],
    ["rejected", "abgelehnt", "se rechazó", "rejet"],
    ["discarded", "verworfen", "se descartó", "suppression"],
    [
        "dropped, as nobody decided in time",
        "verworfen, da niemand rechtzeitig entschieden hat",
        "caducó sin decisión",
        "expiration sans décision",
    ],
    ["Archive of {name}", "Archiv von {name}", "Archivo de {name}", "Archives de {name}"],
    ["Read the archive", "Das Archiv lesen", "Leer el archivo", "Lire les archives"],
    [
        "Its archive is public: anybody can read what you post.",
        "Das Archiv ist öffentlich: Alle können lesen, was Sie schreiben.",
        "Su archivo es público: cualquiera puede leer lo que envíe.",
        "Ses archives sont publiques : tout le monde peut lire vos messages.",
    ],
    [
        "Search the posts",
        "Beiträge durchsuchen",
        "Buscar en los mensajes",
        "Chercher dans les messages",
    ],
    ["Search", "Suchen", "Buscar", "Chercher"],
    ["All threads", "Alle Themen", "Todos los hilos", "Tous les fils"],
    ["1 post", "1 Beitrag", "1 mensaje", "1 message"],
    ["{count} posts", "{count} Beiträge", "{count} mensajes", "{count} messages"],
    [
        "There are no posts yet.",
        "Es gibt noch keine Beiträge.",
        "Aún no hay mensajes.",
        "Il n’y a pas encore de messages.",
    ],
    [
        "No post has these words.",
        "Kein Beitrag enthält diese Wörter.",
        "Ningún mensaje tiene estas palabras.",
        "Aucun message ne contient ces mots.",
    ],
    [
        "None of the posts searched here has these words.",
        "Keiner der hier durchsuchten Beiträge enthält diese Wörter.",
        "Ninguno de los mensajes buscados aquí tiene estas palabras.",
        "Aucun des messages parcourus ici ne contient ces mots.",
    ],
    [
        "Search older posts",
        "Ältere Beiträge durchsuchen",
        "Buscar en mensajes anteriores",
        "Chercher dans les messages plus anciens",
    ],
    [
        "Earlier posts of this thread",
        "Frühere Beiträge dieses Themas",
        "Mensajes anteriores de este hilo",
        "Messages précédents de ce fil",
    ],
    [
        "Later posts of this thread",
        "Spätere Beiträge dieses Themas",
        "Mensajes posteriores de este hilo",
        "Messages suivants de ce fil",
    ],
    [
        "Attachments, which are not kept: {names}",
        "Anhänge, die nicht aufbewahrt werden: {names}",
        "Adjuntos, que no se guardan: {names}",
        "Pièces jointes, non conservées : {names}",
    ],
    [
        "To have a post removed, write to the list's owners.",
        "Um einen Beitrag entfernen zu lassen, schreiben Sie den Verantwortlichen der Liste.",
        "Para retirar un mensaje, escriba a los responsables de la lista.",
        "Pour faire retirer un message, écrivez aux responsables de la liste.",
    ],
    [
        "This post is not in the archive, or no longer.",
        "Dieser Beitrag ist nicht oder nicht mehr im Archiv.",
        "Este mensaje no está en el archivo, o ya no.",
        "Ce message n’est pas, ou n’est plus, dans les archives.",
    ],
    // Notices
    ["join {list}", "der Liste {list} beitreten", "unirse a {list}", "s’inscrire à {list}"],
    [
        "join {list}, for its digest",
        "der Liste {list} beitreten und Sammelmails erhalten",
        "unirse a {list}, con resumen",
        "s’inscrire à {list}, en messages groupés",
    ],
    ["leave {list}", "die Liste {list} verlassen", "dejar {list}", "quitter {list}"],
    [
        "pause the mail from {list}",
        "die E-Mails von {list} pausieren",
        "pausar el correo de {list}",
        "suspendre les e-mails de {list}",
    ],
    [
        "get each post from {list}",
        "jeden Beitrag von {list} erhalten",
        "recibir cada mensaje de {list}",
        "recevoir chaque message de {list}",
    ],
    [
        "get the digest of {list}",
        "die Sammelmails von {list} erhalten",
        "recibir el resumen de {list}",
        "recevoir les messages groupés de {list}",
    ],
    [
        "Please confirm that you want to {wish}",
        "Bitte bestätigen: {wish}",
        "Confirme que quiere {wish}",
        "Veuillez confirmer : {wish}",
    ],
    [
        "Someone has asked, for {address},\nto {wish}.\n\nTo confirm, reply to this message \
         within {days} days{ending}\n\nIf that was not you, do nothing, and nothing will \
         change.",
        "Jemand möchte mit der Adresse {address}\n{wish}.\n\nZum Bestätigen antworten Sie \
         binnen {days} Tagen auf diese Nachricht{ending}\n\nWenn Sie das nicht waren, tun Sie \
         nichts. Dann ändert sich nichts.",
        "Alguien ha pedido, para {address},\n{wish}.\n\nPara confirmar, responda a este \
         mensaje en {days} días{ending}\n\nSi no fue usted, no haga nada y nada cambiará.",
        "Quelqu’un a demandé, pour {address},\nà {wish}.\n\nPour confirmer, répondez à ce \
         message sous {days} jours{ending}\n\nSi ce n’était pas vous, ne faites rien et rien \
         ne changera.",
    ],
    [
        ", or open this page:\n\n{url}",
        ", oder öffnen Sie diese Seite:\n\n{url}",
        ", o abra esta página:\n\n{url}",
        ", ou ouvrez cette page :\n\n{url}",
    ],
    [
        "You get each post as it arrives.",
        "Sie erhalten jeden Beitrag sofort.",
        "Recibe cada mensaje según llega.",
        "Vous recevez chaque message dès son arrivée.",
    ],
    [
        "You get the posts together, in a digest.",
        "Sie erhalten die Beiträge gesammelt.",
        "Recibe los mensajes juntos, en un resumen.",
        "Vous recevez les messages groupés.",
    ],
    [
        "Your delivery is paused, so you get no posts.",
        "Ihre Zustellung pausiert, Sie erhalten keine Beiträge.",
        "Su entrega está en pausa y no recibe mensajes.",
        "Votre réception est suspendue, vous ne recevez aucun message.",
    ],
    [
        "You get no posts, because mail to you kept bouncing.",
        "Sie erhalten keine Beiträge, weil E-Mails an Sie immer wieder zurückkamen.",
        "No recibe mensajes porque su correo rebotaba.",
        "Vous ne recevez aucun message, car vos e-mails revenaient en erreur.",
    ],
    [
        "Welcome to {name}",
        "Willkommen bei {name}",
        "Le damos la bienvenida a {name}",
        "Bienvenue sur {name}",
    ],
    [
        "You are now a member of the mailing list {list}.",
        "Sie sind jetzt Mitglied der Mailingliste {list}.",
        "Ya es miembro de la lista de correo {list}.",
        "Vous êtes maintenant membre de la liste {list}.",
    ],
    [
        "You are a member of {name}",
        "Sie sind Mitglied von {name}",
        "Es miembro de {name}",
        "Vous êtes membre de {name}",
    ],
    [
        "Someone has asked, for {address}, to join\nthe mailing list {list}. You are a member \
         already.",
        "Jemand möchte mit der Adresse {address}\nder Mailingliste {list} beitreten. Sie sind \
         schon Mitglied.",
        "Alguien ha pedido, para {address}, unirse\na la lista {list}. Usted ya es miembro.",
        "Quelqu’un a demandé l’inscription de {address}\nà la liste {list}. Vous êtes déjà \
         membre.",
    ],
    [
        "Your link for {name}",
        "Ihr Link für {name}",
        "Su enlace para {name}",
        "Votre lien pour {name}",
    ],
    [
        "Someone has asked for the link of {address}\nat the mailing list {list}. If that was \
         not you, do nothing.",
        "Jemand hat den Link von {address}\nfür die Mailingliste {list} angefordert. Wenn Sie \
         das nicht waren, tun Sie nichts.",
        "Alguien ha pedido el enlace de {address}\nen la lista {list}. Si no fue usted, no \
         haga nada.",
        "Quelqu’un a demandé le lien de {address}\npour la liste {list}. Si ce n’était pas \
         vous, ne faites rien.",
    ],
    [
        "Your delivery of {name}",
        "Ihre Zustellung von {name}",
        "Su entrega de {name}",
        "Votre réception de {name}",
    ],
    [
        "Your delivery of {list} is set as you asked.",
        "Ihre Zustellung von {list} ist wie gewünscht eingestellt.",
        "Su entrega de {list} queda como pidió.",
        "Votre réception de {list} est réglée comme demandé.",
    ],
    [
        "Your page lets you change that, or leave. Keep it to yourself:",
        "Auf Ihrer Seite können Sie das ändern oder austreten. Geben Sie den Link nicht weiter:",
        "En su página puede cambiarlo o darse de baja. No comparta el enlace:",
        "Votre page permet de changer cela ou de quitter la liste. Gardez ce lien pour vous :",
    ],
    [
        "Your own link to the archive:",
        "Ihr eigener Link zum Archiv:",
        "Su propio enlace al archivo:",
        "Votre lien personnel vers les archives :",
    ],
    [
        "You have left {name}",
        "Sie haben {name} verlassen",
        "Ha dejado {name}",
        "Vous avez quitté {name}",
    ],
    [
        "You have left the mailing list {list}.\n\nIf that was a mistake, write to {address}.",
        "Sie haben die Mailingliste {list} verlassen.\n\nWenn das ein Versehen war, schreiben \
         Sie an {address}.",
        "Ha dejado la lista de correo {list}.\n\nSi fue un error, escriba a {address}.",
        "Vous avez quitté la liste {list}.\n\nSi c’était une erreur, écrivez à {address}.",
    ],
    ["Help for {name}", "Hilfe zu {name}", "Ayuda de {name}", "Aide pour {name}"],
    [
        "The list's page is {url}",
        "Die Seite der Liste ist {url}",
        "La página de la lista es {url}",
        "La page de la liste est {url}",
    ],
    [
        "Posts go to {list}, and the list's owners are at {owner}.\nFor anything else, write \
         to {request},\nwith one of these words as the subject:",
        "Beiträge gehen an {list}, die Verantwortlichen erreichen Sie unter {owner}.\nFür \
         alles andere schreiben Sie an {request},\nmit einem dieser Wörter als Betreff:",
        "Los mensajes van a {list}, y los responsables están en {owner}.\nPara lo demás, \
         escriba a {request},\ncon una de estas palabras como asunto:",
        "Les messages vont à {list}, et les responsables sont à {owner}.\nPour le reste, \
         écrivez à {request},\navec l’un de ces mots pour objet :",
    ],
    ["join the list", "der Liste beitreten", "unirse a la lista", "s’inscrire à la liste"],
    ["leave it", "sie verlassen", "dejarla", "la quitter"],
    [
        "get no posts for now",
        "vorerst keine Beiträge erhalten",
        "no recibir mensajes por ahora",
        "ne rien recevoir pour le moment",
    ],
    [
        "get the posts together",
        "die Beiträge gesammelt erhalten",
        "recibir los mensajes juntos",
        "recevoir les messages groupés",
    ],
    [
        "get each post again",
        "wieder jeden Beitrag erhalten",
        "volver a recibir cada mensaje",
        "recevoir à nouveau chaque message",
    ],
    [
        "get these instructions",
        "diese Anleitung erhalten",
        "recibir estas instrucciones",
        "recevoir ces instructions",
    ],
    [
        "Your request to join {name} is waiting",
        "Ihr Beitrittswunsch für {name} wartet",
        "Su solicitud para {name} está pendiente",
        "Votre demande pour {name} est en attente",
    ],
    [
        "Your request to join the mailing list {list} waits for an owner's approval.\nYou get \
         its posts once you have been welcomed.\n\nThe list's owners are at {owner}.",
        "Ihr Wunsch, der Mailingliste {list} beizutreten, wartet auf Zustimmung.\nSie erhalten \
         die Beiträge, sobald Sie begrüßt wurden.\n\nDie Verantwortlichen erreichen Sie unter \
         {owner}.",
        "Su solicitud para unirse a la lista {list} espera aprobación.\nRecibirá los mensajes \
         tras la bienvenida.\n\nLos responsables están en {owner}.",
        "Votre demande d’inscription à la liste {list} attend un accord.\nVous recevrez ses \
         messages après le message de bienvenue.\n\nLes responsables sont à {owner}.",
    ],
    [
        "You have not joined {name}",
        "Sie sind {name} nicht beigetreten",
        "No se ha unido a {name}",
        "Votre inscription à {name} n’a pas eu lieu",
    ],
    [
        "Your request to join the mailing list {list} has had no effect",
        "Ihr Wunsch, der Mailingliste {list} beizutreten, blieb ohne Erfolg",
        "Su solicitud para unirse a la lista {list} no ha tenido efecto",
        "Votre demande d’inscription à la liste {list} est restée sans effet",
    ],
    [
        "The owner wrote:",
        "Die Verantwortlichen schreiben:",
        "El responsable escribió:",
        "Le responsable a écrit :",
    ],
    [
        "The moderator wrote:",
        "Die Moderation schreibt:",
        "El moderador escribió:",
        "Le modérateur a écrit :",
    ],
    [
        "The list's owners are at {owner}.",
        "Die Verantwortlichen erreichen Sie unter {owner}.",
        "Los responsables están en {owner}.",
        "Les responsables sont à {owner}.",
    ],
    ["Not posted", "Nicht verteilt", "No publicado", "Non diffusé"],
    [
        "Your message was not posted to {list}",
        "Ihre Nachricht wurde nicht an {list} verteilt",
        "Su mensaje no se publicó en {list}",
        "Votre message n’a pas été diffusé sur {list}",
    ],
    [
        "Awaiting approval",
        "Wartet auf Freigabe",
        "Pendiente de aprobación",
        "En attente d’approbation",
    ],
    [
        "Your message to {list} waits for a moderator:\n{reason}.\n\nIt is dropped unless they \
         approve it by {time}.",
        "Ihre Nachricht an {list} wartet auf die Moderation:\n{reason}.\n\nOhne Freigabe bis \
         {time} wird sie verworfen.",
        "Su mensaje a {list} espera a un moderador:\n{reason}.\n\nSe descartará si no se \
         aprueba antes de {time}.",
        "Votre message à {list} attend un modérateur :\n{reason}.\n\nIl sera supprimé sans \
         approbation avant {time}.",
    ],
    // Reasons
    [
        "its author is not a member",
        "der Absender ist kein Mitglied",
        "su autor no es miembro",
        "son auteur n’est pas membre",
    ],
    [
        "its author's posts are moderated",
        "die Beiträge dieses Absenders werden moderiert",
        "los mensajes de su autor se moderan",
        "les messages de son auteur sont modérés",
    ],
    [
        "all posts are moderated",
        "alle Beiträge werden moderiert",
        "todos los mensajes se moderan",
        "tous les messages sont modérés",
    ],
    [
        "it is marked as spam",
        "die Nachricht ist als Spam markiert",
        "está marcado como spam",
        "il est marqué comme spam",
    ],
    [
        "nothing proves its From, which may be forged",
        "nichts belegt den Absender, der gefälscht sein kann",
        "nada acredita su remitente, que puede ser falso",
        "rien ne prouve son expéditeur, qui peut être falsifié",
    ],
    [
        "a moderator has rejected it",
        "die Moderation hat sie abgelehnt",
        "un moderador lo ha rechazado",
        "un modérateur l’a rejeté",
    ],
    [
        "no moderator approved it in time",
        "sie wurde nicht rechtzeitig freigegeben",
        "ningún moderador lo aprobó a tiempo",
        "aucun modérateur ne l’a approuvé à temps",
    ],
    [
        "an owner has rejected it",
        "die Verantwortlichen haben ihn abgelehnt",
        "un responsable la ha rechazado",
        "un responsable l’a rejetée",
    ],
    [
        "no owner approved it in time",
        "niemand hat rechtzeitig zugestimmt",
        "ningún responsable la aprobó a tiempo",
        "aucun responsable ne l’a acceptée à temps",
    ],
]);
